//! Schemas for kernels of vLLM, FlashInfer and SGLang, from their signatures and shape checks.
//!
//! Arguments keep their names. A tensor that a kernel only fills is written as an output.

use opdock_schema::{Dim, Result, Schema};
use opdock_testkit::assert_fails;

/// Parses a schema, and checks that its printed form parses to the same.
#[track_caller]
fn parse(text: &str) -> Schema {
    let schema: Schema = text.parse().unwrap_or_else(|error| panic!("{error}"));
    let again: Schema = format!("{schema:#}").parse().unwrap();
    assert_eq!(format!("{again:?}"), format!("{schema:?}"));
    schema
}

/// The outputs' shapes, for inputs such as `x=batch,64 k=5`.
fn infer(schema: &Schema, inputs: &str) -> Result<Vec<String>> {
    let inputs: Vec<(&str, Vec<&str>)> = inputs
        .split_whitespace()
        .map(|input| input.split_once('=').unwrap())
        .map(|(name, sizes)| (name, sizes.split(',').collect()))
        .collect();
    let inputs: Vec<_> = inputs.iter().map(|(name, sizes)| (*name, &sizes[..])).collect();
    let text = |shape: &Vec<Dim>| shape.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ");
    Ok(schema.infer_symbolic(&inputs)?.iter().map(text).collect())
}

/// vLLM, `csrc/attention/paged_attention_v1.cu`. `query` and the caches are packed, because the
/// kernel takes strides only for their leading axes.
#[test]
fn paged_attention_v1() {
    let schema = parse(
        r#"paged_attention_v1(
            query: T[S, H, E],
            key_cache: C[P, num_kv_heads, E * sizeof(C) / 16, block_size, 16 / sizeof(C)],
            value_cache: C[P, num_kv_heads, E, block_size], num_kv_heads: int, scale: float,
            block_tables: int32[S, L] in 0..P, seq_lens: int32[S] in 0..=max_seq_len,
            block_size: int, max_seq_len: int, alibi_slopes: float32[H]?,
            kv_cache_dtype: ("auto" | "fp8" | "fp8_e4m3" | "fp8_e5m2"),
            k_scale: float32[], v_scale: float32[], tp_rank: int, blocksparse_local_blocks: int,
            blocksparse_vert_stride: int, blocksparse_block_size: int,
            blocksparse_head_sliding_step: int)
        -> (out: T[S, H, E])
        where T: float32 | float16 | bfloat16, C: float32 | float16 | bfloat16 | uint8,
            kv_cache_dtype == "auto" and C == T or kv_cache_dtype != "auto" and C == uint8,
            H % num_kv_heads == 0, max_seq_len <= L * block_size, E * sizeof(C) % 16 == 0,
            block_size == 8 or block_size == 16 or block_size == 32,
            E == 32 or E == 64 or E == 80 or E == 96 or E == 112 or E == 120 or E == 128
                or E == 192 or E == 256"#,
    );
    let inputs = "query=seqs,32,128 key_cache=pages,8,16,16,8 value_cache=pages,8,128,16";
    assert_eq!(infer(&schema, &format!("{inputs} C=float16")).unwrap(), ["seqs, 32, 128"]);
    assert_fails(infer(&schema, &format!("{inputs} C=uint8")), &["`key_cache`", "sizeof(C)"]);
}

/// vLLM, `csrc/cache_kernels.cu`. The slot of a padding token is -1.
#[test]
fn reshape_and_cache_flash() {
    let schema = parse(
        r#"reshape_and_cache_flash(
            key: T[N, H, E], value: T[N, H, E],
            mut key_cache: C[P, B, H, E], mut value_cache: C[P, B, H, E],
            slot_mapping: int64[N] in -1..P * B,
            kv_cache_dtype: ("auto" | "fp8" | "fp8_e4m3" | "fp8_e5m2"),
            k_scale: float, v_scale: float)
        -> ()
        where T: float32 | float16 | bfloat16,
            kv_cache_dtype == "auto" and C == T or kv_cache_dtype != "auto" and C == uint8"#,
    );
    assert_fails(infer(&schema, "key=n,8,128 key_cache=pages,8,16,128"), &["`key_cache`", "H = 8"]);
}

/// vLLM, `csrc/cache_kernels.cu`, for caches of four axes. Each list has a cache for each layer.
#[test]
fn copy_blocks() {
    parse(
        "copy_blocks(
            mut key_caches: T[P, B, H, E]*, mut value_caches: T[P, B, H, E]*,
            block_mapping: int64[_, 2] in 0..P)
        -> ()
        where T: float32 | float16 | bfloat16 | uint8",
    );
}

/// vLLM, `csrc/cache_kernels.cu`, from the device to the host. One range serves both columns of
/// the mapping, so it is the narrower of the two.
#[test]
fn swap_blocks() {
    parse(
        "swap_blocks(
            src: T[P, ...], mut dst: T[Q, ...] on cpu,
            block_mapping: int64[_, 2] on cpu in 0..min(P, Q))
        -> ()",
    );
}

/// vLLM, `csrc/pos_encoding_kernels.cu`, on slices of a fused buffer with their heads flattened.
#[test]
fn rotary_embedding() {
    let schema = parse(
        "rotary_embedding(
            positions: int64[N] in 0..P,
            mut query: T[N, H * head_size] rows, mut key: T[N, G * head_size]? rows,
            head_size: int, cos_sin_cache: C[P, 2 * R], is_neox: bool, rope_dim_offset: int,
            inverse: bool)
        -> ()
        where T: float32 | float16 | bfloat16, C: float32 | float16 | bfloat16,
            H % G == 0, 0 <= rope_dim_offset <= head_size - 2 * R",
    );
    assert!(infer(&schema, "query=n,4096 key=n,1024 head_size=128").unwrap().is_empty());
    assert_fails(infer(&schema, "query=n,4096 head_size=96"), &["`query`", "H * head_size"]);
}

/// vLLM, `csrc/layernorm_kernels.cu`. The kernel takes one stride for all the leading axes of
/// `input`, so `rows` is true only of a matrix.
#[test]
fn fused_add_rms_norm() {
    parse(
        "fused_add_rms_norm(
            mut input: T[N, D] rows, mut residual: T[N, D], weight: T[D], epsilon: float)
        -> ()
        where T: float32 | float16 | bfloat16, D >= 1",
    );
}

/// vLLM, `csrc/attention/merge_attn_states.cu`.
#[test]
fn merge_attn_states() {
    let schema = parse(
        "merge_attn_states(
            prefix_output: T[N, H, E], prefix_lse: float32[H, N],
            suffix_output: T[N, H, E], suffix_lse: float32[H, N], disable_loop_over_head: bool)
        -> (output: T[N, H, E], output_lse: float32[H, N]?)
        where T: float32 | float16 | bfloat16,
            E % (16 / sizeof(T)) == 0, E / (16 / sizeof(T)) <= 1024",
    );
    assert_eq!(infer(&schema, "prefix_output=n,32,128").unwrap(), ["n, 32, 128", "32, n"]);
    assert_fails(infer(&schema, "prefix_output=7,32,128 prefix_lse=7,32"), &["`prefix_lse`"]);
}

/// vLLM, with the sizes of `fused_moe/moe_align_block_size.py`. The kernel stores its count in a
/// tensor. In the second form it would return the count, as a bounded output asks.
#[test]
fn moe_align_block_size() {
    let inputs = "topk_ids: int32[N, K] in 0..num_experts, num_experts: int, block_size: int";
    let padded = "N * K + num_experts * (block_size - 1)";
    let call = "topk_ids=100,2 num_experts=8 block_size=16";

    let stored = parse(&format!(
        "moe_align_block_size({inputs})
        -> (sorted_token_ids: int32[{padded}],
            expert_ids: int32[({padded} + block_size - 1) / block_size],
            num_tokens_post_pad: int32[1])
        where block_size >= 1"
    ));
    assert_eq!(infer(&stored, call).unwrap(), ["320", "20", "1"]);

    let returned = parse(&format!(
        "moe_align_block_size({inputs})
        -> (sorted_token_ids: int32[M <= {padded}],
            expert_ids: int32[(M + block_size - 1) / block_size])
        where block_size >= 1"
    ));
    assert_eq!(infer(&returned, call).unwrap(), ["320", "20"]);
    assert_eq!(infer(&returned, &format!("{call} M=256")).unwrap(), ["256", "16"]);
}

/// vLLM, `csrc/quantization/gptq_marlin/gptq_marlin.cu`. `locks` is its `workspace`, a name that
/// is reserved. `g_idx` and `perm` are empty unless the rows were reordered.
#[test]
fn gptq_marlin_gemm() {
    let schema = parse(
        "gptq_marlin_gemm(
            a: T[size_m, size_k], b_q_weight: int32[size_k / 16, size_n * 16 / (32 / num_bits)],
            b_scales: T[G, size_n], g_idx: int32[R] in 0..G, perm: int32[R] in 0..size_k,
            mut locks: int32[W], num_bits: int, size_m: int, size_n: int, size_k: int,
            is_k_full: bool)
        -> (c: T[size_m, size_n])
        where T: float16 | bfloat16, num_bits == 4 or num_bits == 8,
            size_k % 16 == 0, size_n % 64 == 0, W >= size_n / 64 * 16, R == 0 or R == size_k,
            R == 0 or not is_k_full or G > 1, R > 0 and not is_k_full or size_k % G == 0",
    );
    let inputs = "a=m,4096 b_q_weight=256,22016 b_scales=32,11008";
    assert_eq!(infer(&schema, &format!("{inputs} num_bits=4")).unwrap(), ["m, 11008"]);
    assert_fails(infer(&schema, &format!("{inputs} num_bits=8")), &["`b_q_weight`", "44032"]);
}

/// vLLM, `csrc/quantization/cutlass_w8a8/scaled_mm_entry.cu`. No layout says that `b` is
/// column-major, so the kernel must check that. `out_dtype` is added, to give the dtype of `c`.
#[test]
fn cutlass_scaled_mm() {
    let schema = parse(
        "cutlass_scaled_mm(
            a: Q[M, K] rows, b: Q[K, N] strided, a_scales: float32[A, 1], b_scales: float32[1, B],
            bias: out_dtype[N]?, out_dtype: dtype)
        -> (c: out_dtype[M, N] rows)
        where Q: int8 | float8_e4m3fn, out_dtype: float16 | bfloat16,
            A == 1 or A == M, B == 1 or B == N, K % 16 == 0, N % 16 == 0",
    );
    assert_eq!(infer(&schema, "a=m,4096 b=4096,6144").unwrap(), ["m, 6144"]);
    assert_fails(infer(&schema, "a=m,4096 b=6144,4096"), &["`b`", "K = 4096"]);
}

/// vLLM, `csrc/cpu/dnnl_kernels.cpp`. It is asymmetric if the caller asks for `azp`.
#[test]
fn dynamic_scaled_int8_quant() {
    let schema = parse(
        "dynamic_scaled_int8_quant(input: T[N, D] rows)
        -> (out: int8[N, D], scale: float32[N, 1], azp: int32[N, 1]?)
        where T: float32 | float16 | bfloat16",
    );
    assert_eq!(infer(&schema, "input=n,4096").unwrap(), ["n, 4096", "n, 1", "n, 1"]);
}

/// vLLM, `csrc/cpu/dnnl_kernels.cpp`. The prepacked weights cannot give `K` or `N`, so `c` is an
/// input. `handler` is an object here, where vLLM passes its address in a tensor.
#[test]
fn onednn_mm() {
    let schema = parse(
        r#"onednn_mm(
            mut c: T[M, N] rows, a: T[M, K] rows, bias: T[N]?,
            handler: object("vllm.MatMulHandler"))
        -> ()
        where T: float32 | float16 | bfloat16"#,
    );
    assert_fails(infer(&schema, "c=m,6144 a=m,4096 bias=4096"), &["`bias`", "N = 6144"]);
}

/// vLLM's FlashAttention, `csrc/flash_attn/flash_api.cpp`, without a block table or a generator.
#[test]
fn mha_varlen_fwd() {
    let schema = parse(
        "mha_varlen_fwd(
            q: T[N, H, E] rows, k: T[M, G, E] rows, v: T[M, G, E] rows,
            cu_seqlens_q: int32[B + 1] in 0..=N sorted, cu_seqlens_k: int32[B + 1] in 0..=M sorted,
            seqused_k: int32[B]? in 0..=max_seqlen_k, alibi_slopes: float32[H]?,
            max_seqlen_q: int, max_seqlen_k: int, p_dropout: float, softmax_scale: float,
            zero_tensors: bool, is_causal: bool, window_size_left: int, window_size_right: int,
            softcap: float, return_softmax: bool)
        -> (out: T[N, H, E] rows, softmax_lse: float32[H, N],
            p: T[B, H, (max_seqlen_q + 127) / 128 * 128, (max_seqlen_k + 127) / 128 * 128]
                if return_softmax)
        where T: float16 | bfloat16, B > 0, E <= 256, H % G == 0,
            softcap <= 0 or p_dropout == 0, not return_softmax or p_dropout > 0",
    );
    let inputs = "q=n,32,128 k=m,8,128 cu_seqlens_q=5 max_seqlen_q=100 max_seqlen_k=300";
    assert_eq!(infer(&schema, inputs).unwrap(), ["n, 32, 128", "32, n", "4, 32, 128, 384"]);
    assert_fails(infer(&schema, &format!("{inputs} seqused_k=5")), &["`cu_seqlens_q`"]);
}

/// FlashInfer, `csrc/flashinfer_sampling_binding.cu` and `csrc/sampling.cu`. `maybe_indices` is
/// required here, because `B` cannot fall back to `R` when it is left out.
#[test]
fn top_k_top_p_sampling_from_probs() {
    let schema = parse(
        "top_k_top_p_sampling_from_probs(
            probs: float32[R, V], maybe_indices: int32[B] in 0..R,
            maybe_top_k_arr: int32[R]? in 1..=V, top_k_val: float,
            maybe_top_p_arr: float32[R]?, top_p_val: float, deterministic: bool,
            maybe_seed_arr: Tensor?, seed_val: seed, maybe_offset_arr: Tensor?, offset_val: seed)
        -> (output: int32[B])
        where maybe_top_k_arr or top_k_val >= 1, maybe_top_p_arr or 0 < top_p_val <= 1",
    );
    assert_eq!(infer(&schema, "probs=rows,32000 maybe_indices=batch").unwrap(), ["batch"]);
}

/// FlashInfer, `csrc/page.cu`. `layout` says whether a page's tokens or its heads come first.
#[test]
fn append_paged_kv_cache() {
    let schema = parse(
        "append_paged_kv_cache(
            append_key: T[N, H, E] rows, append_value: T[N, H, E] rows,
            batch_indices: int32[N] in 0..B, positions: int32[N] in 0..,
            mut paged_k_cache: T[P, X, Y, E] rows, mut paged_v_cache: T[P, X, Y, E] rows,
            kv_indices: int32[I] in 0..P, kv_indptr: int32[B + 1] in 0..=I sorted,
            kv_last_page_len: int32[B] in 0..=X + Y - H, layout: int)
        -> ()
        where layout == 0 and Y == H or layout == 1 and X == H",
    );
    assert!(infer(&schema, "kv_indptr=5 kv_last_page_len=4").unwrap().is_empty());
    assert_fails(infer(&schema, "kv_indptr=4 kv_last_page_len=4"), &["`kv_indptr`", "B + 1 = 5"]);
}

/// SGLang, `sgl-kernel/csrc/cpu/gemm.cpp`. Prepacked weights keep the shape of plain ones.
#[test]
fn weight_packed_linear() {
    let schema = parse(
        "weight_packed_linear(mat1: T[M, K] rows, mat2: T[N, K], bias: float32[N]?, is_vnni: bool)
        -> (out: T[M, N])
        where T: float16 | bfloat16, N % 16 == 0, K % 32 == 0",
    );
    assert_eq!(infer(&schema, "mat1=m,4096 mat2=6144,4096").unwrap(), ["m, 6144"]);
}
