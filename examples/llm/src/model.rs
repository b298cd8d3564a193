//! The forward pass of a Llama-style model.

use crate::batch::{Batch, PAGE};
use crate::checkpoint::{Checkpoint, Config};
use opdock::plugins::{HeldBuild, Plugin, share};
use opdock::{Result, Tensor};

pub struct Model<'a> {
    config: &'a Config,
    embedding: Tensor,
    layers: Vec<Layer>,
    norm: Tensor,
    head: Tensor,
}

struct Layer {
    attention_norm: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    mlp_norm: Tensor,
    gate: Tensor,
    up: Tensor,
    down: Tensor,
    keys: Tensor,
    values: Tensor,
}

impl<'a> Model<'a> {
    /// Maps the weights, and allocates a cache of so many pages.
    pub fn new(plugin: &Plugin, checkpoint: &'a Checkpoint, pages: usize) -> Result<Self> {
        let Checkpoint { config, weights, .. } = checkpoint;
        let [_, g, e] = config.heads();
        // A worker reads shared memory where it is, and would get a copy of any other at each call.
        let place = |tensor: Tensor| if plugin.is_isolated() { share(&tensor) } else { Ok(tensor) };
        let get = |name: &str| place(weights.get(name)?);
        let cache = || place(Tensor::zeros::<f32>(&[pages, PAGE, g, e])?);
        let layer = |at| {
            let weight = |name| get(&format!("model.layers.{at}.{name}.weight"));
            Ok(Layer {
                attention_norm: weight("input_layernorm")?,
                q: weight("self_attn.q_proj")?,
                k: weight("self_attn.k_proj")?,
                v: weight("self_attn.v_proj")?,
                out: weight("self_attn.o_proj")?,
                mlp_norm: weight("post_attention_layernorm")?,
                gate: weight("mlp.gate_proj")?,
                up: weight("mlp.up_proj")?,
                down: weight("mlp.down_proj")?,
                keys: cache()?,
                values: cache()?,
            })
        };
        let embedding = get("model.embed_tokens.weight")?;
        Ok(Self {
            config,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            norm: get("model.norm.weight")?,
            head: if config.tie_word_embeddings {
                embedding.clone()
            } else {
                get("lm_head.weight")?
            },
            embedding,
        })
    }

    /// Adds the batch to the cache, and gives the logits of each sequence's next token.
    pub fn forward(&mut self, build: &HeldBuild, batch: &Batch) -> Result<Tensor> {
        let op = |name| build.op(name).map(|op| op.without_copies());
        let (embed, add_rms_norm, linear) = (op("embed")?, op("add_rms_norm")?, op("linear")?);
        let (rotate, write_cache) = (op("rotate")?, op("write_cache")?);
        let (attend, silu_mul) = (op("attend")?, op("silu_mul")?);
        let Batch { ids, positions, slots, writes, starts, lasts, pages } = batch;
        let Config { hidden_size, intermediate_size, rms_norm_eps: eps, rope_theta, .. } =
            *self.config;
        let (n, [h, g, e]) = (ids.len(), self.config.heads());

        let mut x: Tensor = embed.call((&self.embedding, ids))?.get()?;
        let zeros = |width| Tensor::zeros::<f32>(&[n, width]);
        let (mut residual, mut attended) = (zeros(hidden_size)?, zeros(h * e)?);
        let (mut gate, mut up) = (zeros(intermediate_size)?, zeros(intermediate_size)?);
        let [mut q, mut k, mut v] = zeros((h + 2 * g) * e)?.split(1, [h * e, g * e, g * e])?;

        for layer in &mut self.layers {
            add_rms_norm.call((&mut x, &mut residual, &layer.attention_norm, eps))?;
            linear.call_into((&x, &layer.q), (&mut q,))?;
            linear.call_into((&x, &layer.k), (&mut k,))?;
            linear.call_into((&x, &layer.v), (&mut v,))?;

            let mut q = q.view_mut()?.reshape(&[n, h, e])?;
            let mut k = k.view_mut()?.reshape(&[n, g, e])?;
            let v = v.view().reshape(&[n, g, e])?;
            let mut y = attended.view_mut()?.reshape(&[n, h, e])?;
            rotate.call((&mut q, &mut k, positions, rope_theta))?;
            // A worker gets a copy of what it writes, so that is one page and not the whole cache.
            for (page, tokens) in writes {
                let [k, v, slots] =
                    [k.view(), v.view(), slots.view()].map(|it| it.narrow(0, tokens.clone()));
                let [keys, values] = [&mut layer.keys, &mut layer.values]
                    .map(|it| it.view_mut()?.narrow(0, *page..=*page));
                write_cache.call((&k?, &v?, &slots?, &mut keys?, &mut values?))?;
            }
            attend
                .call_into((&q, &layer.keys, &layer.values, pages, starts, positions), (&mut y,))?;
            linear.call_into((&attended, &layer.out), (&mut x,))?;

            add_rms_norm.call((&mut x, &mut residual, &layer.mlp_norm, eps))?;
            linear.call_into((&x, &layer.gate), (&mut gate,))?;
            linear.call_into((&x, &layer.up), (&mut up,))?;
            silu_mul.call((&gate, &mut up))?;
            linear.call_into((&up, &layer.down), (&mut x,))?;
        }

        add_rms_norm.call((&mut x, &mut residual, &self.norm, eps))?;
        let last = embed.call((&x, lasts))?;
        linear.call((&last, &self.head))?.get()
    }
}
