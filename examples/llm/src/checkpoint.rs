//! A model's files, from a folder or from Hugging Face: its config, weights and tokenizer.

use crate::hub::file;
use anyhow::{Context, Error, Result, anyhow, ensure};
use minijinja::{Environment, context, syntax::SyntaxConfig};
use opdock::safetensors::Reader;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::fs;
use std::num::NonZero;
use std::path::Path;
use tokenizers::{DecodeOptions, EncodeOptions, Tokenizer};

pub struct Checkpoint {
    pub config: Config,
    pub weights: Reader,
    tokenizer: Tokenizer,
    chat: Chat,
}

#[derive(Deserialize)]
pub struct Config {
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: NonZero<usize>,
    pub num_key_value_heads: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    pub rope_theta: f64,
    pub tie_word_embeddings: bool,
    pub eos_token_id: i64,
    head_dim: Option<usize>,
}

impl Config {
    /// The number of query heads, the number of heads in the cache, and the size of each.
    pub fn heads(&self) -> [usize; 3] {
        let size = self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads);
        [self.num_attention_heads.get(), self.num_key_value_heads, size]
    }
}

#[derive(Clone, Deserialize)]
struct Chat {
    chat_template: String,
    bos_token: Option<String>,
    eos_token: Option<String>,
}

impl Checkpoint {
    pub fn open(model: &str) -> Result<Self> {
        let config = config(model).with_context(|| format!("cannot use the model `{model}`"))?;
        let chat = read(model, "tokenizer_config.json")?;
        let tokenizer = tokenizers::from_file(file(model, "tokenizer.json")?)
            .map_err(|error| anyhow!("cannot read tokenizer.json: {error}"))?;
        // A folder may have shards.
        let is_folder = Path::new(model).is_dir();
        let weights = if is_folder { model.into() } else { file(model, "model.safetensors")? };
        Ok(Self { config, weights: Reader::open(weights)?, tokenizer, chat })
    }

    /// The tokens of a chat in which the user has said `prompt`.
    pub fn encode(&self, prompt: &str) -> Result<Vec<i64>> {
        let Chat { chat_template, bos_token, eos_token } = self.chat.clone();
        let messages = vec![context! { role => "user", content => prompt }];
        let chat = context! { messages, bos_token, eos_token, add_generation_prompt => true };
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        let text = jinja.render_str(&chat_template, chat).context("in the chat template")?;
        let options = EncodeOptions::no_specials();
        let encoded =
            self.tokenizer.encode(text.as_str(), &options).wait().map_err(Error::from_boxed)?;
        Ok(encoded[0].ids().iter().map(|&id| id.into()).collect())
    }

    pub fn decode(&self, ids: &[i64]) -> Result<String> {
        let ids: Vec<_> = ids.iter().map(|&id| id as u32).collect();
        self.tokenizer.decode(&ids, &DecodeOptions::default()).map_err(Error::from_boxed)
    }
}

/// Refuses a model that needs more than the plugin's ops.
fn config(model: &str) -> Result<Config> {
    let config: Value = read(model, "config.json")?;
    let supported = [
        ("model_type", json!("llama")),
        ("hidden_act", json!("silu")),
        ("attention_bias", json!(false)),
        ("mlp_bias", json!(false)),
        ("rope_scaling", Value::Null),
        ("rope_parameters", Value::Null),
        ("quantization_config", Value::Null),
    ];
    for (key, only) in supported {
        let found = config.get(key).unwrap_or(&only);
        ensure!(*found == only, "config.json has {key} = {found}, but only {only} is supported");
    }
    serde_json::from_value(config).context("in config.json")
}

fn read<T: DeserializeOwned>(model: &str, name: &str) -> Result<T> {
    let path = file(model, name)?;
    let text = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&text).with_context(|| format!("in {}", path.display()))
}
