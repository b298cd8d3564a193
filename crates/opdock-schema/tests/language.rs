//! Reading, printing and evaluating schemas.

use opdock_schema::Schema;
use opdock_testkit::assert_fails;

#[test]
fn a_schema_prints_as_it_was_written() {
    for text in [
        "rms_norm(x: T[..., D], weight: T[D], eps: float = 1e-6) -> (y: T[..., D]) where T: float32 | float64",
        "f(mut acc: float32[N], mask: bool[N]?, xs: (int32 | int64)[_, 3]*, any: Tensor) -> ()",
        "f(a: T[N], b: U[M], k: int = 2) -> (c: T[N + M, 2 * (N - 1), N / k, N - (M - 1)], s: U[])",
        r#"f(x: float32 "the \"input\"", s: str = "a\\b" "why", to: dtype = int8, on: device = cuda:1) -> (y: to[3] "out")"#,
        "f(w: T[K, N], s: T[K / G, N], G: int) -> () where K % G == 0 or G == -1, G >= 2, T: float32 | bfloat16",
        "f(table: T[V], ids: int64[N] in 0..V, slots: I[N]? on cpu in -1..V, starts: int32[B + 1] in 0..N + 1 sorted) -> ()",
        "f(mut xs: T[_]* rows, a: T[N] strided, b: int8 packed in 0.. sorted) -> (at: int64[M <= N], value: T[2, M])",
        "f(x: T[N], full: bool, bias: T[N]?) -> (y: T[min(N, 4), max(N, 1) * sizeof(T)]?, z: T[-N % 4] if full and not bias)",
        r#"f(mode: ("max" | "mean") = "max", s: seed = 18446744073709551615, w: object("demo.Packed")?, all: list[object]) -> ()"#,
        r#"f(p: float, mode: str, k: int?, x: T) -> () where 0 < p and p <= 1.5, mode != "a" or k > 2, T != int8"#,
        "f(x: Half[N], p: float) -> () where N / 2 > 1 and p < N, Half: float16 | bfloat16",
        "f(min: int, rows: T[min, sorted], object: dtype, seed: object) -> ()",
        "f(a: list[int] = [1, -2], b: list[str]? = none, c: bool = true, d: list[float] = [inf, 0.5]) -> ()",
    ] {
        assert_eq!(format!("{:#}", text.parse::<Schema>().unwrap()), text);
    }
}

#[test]
fn a_syntax_error_points_at_its_column() {
    let error = "f(x: float32[N) -> ()".parse::<Schema>().unwrap_err();
    assert_eq!(
        error.to_string(),
        "column 15: expected `,` or `]`, found `)`\n  f(x: float32[N) -> ()\n                ^"
    );
    for (text, column, problem) in [
        ("f(x: flaot32[N]) -> ()", 6, "did you mean `float32`"),
        ("f(x: Float32[N]) -> ()", 6, "did you mean `float32`"),
        ("f(x: float[N]) -> ()", 6, "as in `float32`"),
        ("f(x: T, x: T) -> ()", 9, "already taken"),
        ("f(x: T[N])", 11, "expected `->`, but the text ends"),
        ("f(k: int = 1.5) -> ()", 12, "expected int, got float"),
        ("f(x: T[..., ...]) -> ()", 13, "at most once"),
        ("f(x: T[N / 2]) -> ()", 8, "no input determines `N`"),
        ("f(x: T[N / 0]) -> ()", 12, "divides by zero"),
        ("f(x: T[k], k: float) -> ()", 8, "`k` is not an `int`"),
        ("f() -> (n: int)", 12, "only tensors"),
        ("f(x: T) -> () where U: int8", 21, "no tensor has the dtype `U`"),
        ("f(x: T[-1]) -> ()", 8, "`_` stands for any"),
        ("f(x: T[N % 0]) -> ()", 12, "divides by zero"),
        ("f(x: T[ceil(N)]) -> ()", 8, "the functions are"),
        ("f(x: T[N]) -> () where K > 1", 24, "no input determines `K`"),
        ("f(x: T[N]) -> () where N", 25, "expected a comparison"),
        ("f(x: T[N]) -> () where N = 1", 26, "expected a comparison"),
        ("f(x: T[N], s: str) -> () where s < 2", 34, "cannot be compared"),
        ("f(s: ('a' | 'b')) -> () where s == 'c'", 33, "is not a valid"),
        ("f(s: ('a' | 'b') = 'c') -> ()", 20, "bad default"),
        ("f(s: seed = 18446744073709551616) -> ()", 13, "bad default"),
        ("f(x: int64[N] in 0..V) -> ()", 21, "no input determines `V`"),
        ("f(x: float32[N] in 0..N) -> ()", 6, "for integers, not float32"),
        ("f(k: int in 0..4) -> ()", 10, "after `where`"),
        ("f(x: T[N]) -> (y: int8[N] in 0..4)", 27, "only the elements of an input"),
        ("f(x: T[N] row) -> ()", 11, "did you mean `rows`"),
        ("f(x: T[N] rows packed) -> ()", 16, "twice"),
        ("f(x: T[M <= 4]) -> ()", 8, "only an output has a bound"),
        ("f(x: T[N]) -> (y: T[N <= 4])", 8, "the inputs determine `N`"),
        ("f(x: T[N]) -> (y: T[M <= N, K <= M])", 34, "no input determines `M`"),
        ("f(x: T[N]) -> (y: T[M <= N]) where M > 1", 36, "no input determines `M`"),
        ("f(x: T[N]) -> (y: T[N]*)", 23, "`mut` variadic"),
        ("f(p: float) -> () where p >= 1 / 256", 27, "rounds down"),
        ("f(x: BF16[N]) -> ()", 6, "did you mean `bfloat16`"),
        ("f(x: f32[N]) -> ()", 6, "did you mean `float32`"),
        ("f(x: Half[N]) -> ()", 6, "did you mean `float16`"),
        ("f(k: Optional[int]) -> ()", 6, "did you mean `int?`"),
        ("f(k: List[int]) -> ()", 6, "did you mean `list[int]`"),
        ("f(s: String) -> ()", 6, "did you mean `str`"),
        ("f(x: int8 in 5..2) -> ()", 17, "no element can be"),
        ("f(k: int?) -> (y: int8[k])", 24, "may be none"),
        ("f(k: int?) -> () where k != none", 29, "`not x`"),
        ("f(x: T[N]) -> () where (N > 1 or N < 0)", 24, "only for arithmetic"),
        ("f(x: T[E]) -> () where E == 32 | 64", 32, "`E == 32 or E == 64`"),
        ("f(x: T, c: C) -> () where C: T | uint8", 30, "`C == T or"),
        ("f(workspace: T) -> ()", 3, "reserved"),
        ("f(x: T[N] rows?) -> ()", 15, "right after the shape"),
        ("f(x: mut T) -> ()", 6, "before the name"),
        ("f(x: T contiguous) -> ()", 8, "write `packed`"),
        ("f(eps: float32 = 1e-6) -> ()", 16, "`int` or `float`"),
        ("f(x: T[N]? = none) -> ()", 12, "needs no default"),
        ("f(s: str = \"é\", t: 'x) -> ()", 20, "expected a type"),
    ] {
        assert_fails(text.parse::<Schema>(), &[&format!("column {column}:"), problem]);
    }
}

#[test]
fn shapes_are_inferred_symbolically() {
    let infer = |schema: &str, inputs: &[(&str, &[&str])]| {
        let shapes = schema.parse::<Schema>().unwrap().infer_symbolic(inputs);
        shapes
            .map(|shapes| shapes[0].iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    };
    let join = "f(a: T[..., N], b: T[M], k: int = 2) -> (c: T[..., k * (N + M)])";
    assert_eq!(
        infer(join, &[("a", &["batch", "7", "n"]), ("b", &["m"])]).unwrap(),
        "batch, 7, 2 * (n + m)"
    );
    assert_eq!(infer(join, &[("a", &["3"]), ("b", &["4"]), ("k", &["10"])]).unwrap(), "70");
    assert_fails(infer(join, &[("a", &["3"])]), &["do not determine the shape of `c`"]);

    let gate = "f(x: T[2 * D], w: T[D]?) -> (y: T[D])";
    assert_eq!(infer(gate, &[("x", &["width"])]).unwrap(), "width / 2");
    assert_eq!(infer(gate, &[("x", &["width"]), ("w", &["64"])]).unwrap(), "64");
    assert_fails(infer(gate, &[("x", &["6"]), ("w", &["64"])]), &["2 * D = 128"]);

    let bounded = "f(x: T[N]) -> (y: T[M <= min(N, 9), sizeof(T)])";
    assert_eq!(infer(bounded, &[("x", &["n"]), ("T", &["int16"])]).unwrap(), "min(n, 9), 2");
    assert_eq!(infer(bounded, &[("x", &["n"]), ("T", &["int8"]), ("M", &["m"])]).unwrap(), "m, 1");

    let past = infer(bounded, &[("x", &["4"]), ("T", &["int8"]), ("M", &["5"])]);
    assert_fails(past, &["`M` is 5, but its bound is 4"]);

    let pair = "f(a: T[..., D], b: T[..., D]) -> (y: T[..., D]) where D % 2 == 0";
    assert_eq!(infer(pair, &[("a", &["n", "d"]), ("b", &["3", "d"])]).unwrap(), "n, d");
    assert_fails(infer(pair, &[("a", &["2", "d"]), ("b", &["3", "d"])]), &["`b` has ... = [3]"]);
    assert_fails(infer(pair, &[("a", &["n", "d"]), ("b", &["d"])]), &["`b` has ... = []"]);
    assert_fails(infer(pair, &[("a", &["n", "3"])]), &["D % 2 == 0"]);

    let pool = "f(x: T[N], k: int) -> (y: T[N / k + 2])";
    assert_eq!(infer(pool, &[("x", &["10"]), ("k", &["-20"])]).unwrap(), "1");
    assert_fails(infer(pool, &[("x", &["10"]), ("k", &["-4"])]), &["`y`", "not a valid size"]);
}

#[test]
fn other_spellings_print_in_the_usual_one() {
    for (written, printed) in [
        ("f(x: int8[N] sorted in 0..=N) -> ()", "f(x: int8[N] in 0..N + 1 sorted) -> ()"),
        (
            "f(x: T[N], k: int) -> () where 1<=k<=N",
            "f(x: T[N], k: int) -> () where 1 <= k and k <= N",
        ),
        ("f(x: T[sizeof(float32), min(1,2,3)]) -> ()", "f(x: T[4, 1]) -> ()"),
        (
            "f(a: bool, b: bool) -> () where a || b && not a,",
            "f(a: bool, b: bool) -> () where a or b and not a",
        ),
    ] {
        assert_eq!(written.parse::<Schema>().unwrap().to_string(), printed);
    }
}
