"""Typical bugs, as edits of the examples' sources.

Each has the op that it spoils, a label, a file, some text there, and what takes that text's place.
"""

NN, LLM, CLAMP = "examples/nn/src/", "examples/llm/plugin/src/lib.rs", "examples/nn/clamp.c"
RMS, AVX = NN + "rms_norm.rs", NN + "rms_norm_avx2.rs"
BACKWARD, SOFTMAX, MATMUL = NN + "rms_norm_backward.rs", NN + "softmax.rs", NN + "matmul.rs"

RACE = """{
    let total = std::sync::atomic::AtomicU64::new(0);
    let order = std::sync::atomic::Ordering::Relaxed;
    parallel::for_each(y.chunks(16), |part| {
        let before = f64::from_bits(total.load(order));
        let part: f64 = part.iter().map(|it| it.to_f64().unwrap()).sum();
        total.store((before + part).to_bits(), order);
    })
    .unwrap();
    T::of(f64::from_bits(total.into_inner()))
}"""

BUGS = [
    ("clamp", "a missed tail", CLAMP, "i < count", "i < count / 4 * 4"),
    ("clamp", "one element too many", CLAMP, "i < count", "i <= count"),
    ("clamp", "the first element skipped", CLAMP, "i = 0,", "i = 1,"),
    ("clamp", "a parameter ignored", CLAMP, "(float)args[1].v_float64", "-1.0f"),
    (
        "clamp",
        "a count in 16 bits",
        CLAMP,
        "= opdock_count(input)",
        "= (uint16_t)opdock_count(input)",
    ),
    ("clamp", "an input changed", CLAMP, "y[i] = x[i] <", "y[i] = ((float*)x)[i] = x[i] <"),
    ("clamp", "a read before the start", CLAMP, "x[i] < low ?", "x[i] + 0 * x[i - 1] < low ?"),
    (
        "rms_norm",
        "no epsilon",
        RMS,
        "(mean_square + T::of(eps))",
        "(mean_square + T::of(0.0 * eps))",
    ),
    (
        "rms_norm",
        "a mean over one too few",
        RMS,
        "row.len() as f64",
        "(row.len().max(2) - 1) as f64",
    ),
    (
        "rms_norm",
        "a vector's tail left out of a sum",
        AVX,
        "rest.iter().map(|x| x * x)",
        "rest[..0].iter().copied()",
    ),
    ("rms_norm", "one of four sums forgotten", AVX, "_mm256_add_ps(sums[2], sums[3])", "sums[2]"),
    ("rms_norm", "a load that needs alignment", AVX, "_mm256_loadu_ps", "_mm256_load_ps"),
    ("rms_norm", "a load past a block", AVX, "eight.as_ptr()", "eight.as_ptr().add(1)"),
    (
        "rms_norm_backward",
        "a sum that is not cleared",
        BACKWARD,
        "grad_weight.fill(T::zero());",
        "",
    ),
    (
        "rms_norm",
        "a sign in a gradient",
        BACKWARD,
        "weight[at] - x[at] * pull",
        "weight[at] + x[at] * pull",
    ),
    (
        "rms_norm",
        "a gradient overwritten, not summed",
        BACKWARD,
        "grad_weight[at] +=",
        "grad_weight[at] =",
    ),
    (
        "softmax",
        "an exponential that overflows",
        SOFTMAX,
        "(x - largest).exp()",
        "(x - largest * T::zero()).exp()",
    ),
    ("softmax", "a maximum that starts at zero", SOFTMAX, "T::neg_infinity()", "T::zero()"),
    ("softmax", "a race on a sum", SOFTMAX, "y.iter().copied().sum::<T>()", RACE),
    ("matmul", "an output accumulated", MATMUL, "T::zero(), &mut c", "T::one(), &mut c"),
    (
        "matmul",
        "strides taken for packed",
        MATMUL,
        "    let b = b.as",
        """    let a = unsafe { ndarray::ArrayView2::from_shape_ptr(a.dim(), a.as_ptr()) };
    let b = b.as""",
    ),
    (
        "embed",
        "an index in a signed byte",
        LLM,
        "table.row(id as usize)?",
        "table.row(id as i8 as usize % table.shape()[0])?",
    ),
    ("add_rms_norm", "a root left out", LLM, "eps as f32).sqrt().recip()", "eps as f32).recip()"),
    ("linear", "a wrong stride", LLM, "transposed.chunks(m))", "transposed.chunks(m.max(2)))"),
    (
        "linear",
        "a last block missed, in a `when` kernel",
        LLM,
        "y.chunks_mut(BLOCK)",
        "y.chunks_exact_mut(BLOCK)",
    ),
    ("rotate", "a sign", LLM, "*b * cos + *a * sin", "*b * cos - *a * sin"),
    ("write_cache", "a row off by a head", LLM, "* g + i % g", "* g + (i + 1) % g"),
    ("attend", "a causal mask off by one", LLM, "(0..=position)", "(0..position.max(1))"),
    ("attend", "heads grouped the wrong way", LLM, "i % h / (h / g)", "i % h % g"),
    (
        "sample",
        "a seed ignored",
        LLM,
        "fastrand::Rng::with_seed(seed)",
        "{ _ = seed; fastrand::Rng::new() }",
    ),
]
