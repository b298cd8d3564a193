//! Schemas and manifests, which need no runtime.

use opdock_ops::{Manifest, Schema};
use opdock_testkit::assert_fails;

#[test]
fn a_schema_prints_as_it_was_written() {
    for text in [
        "rms_norm(x: T[..., D], weight: T[D], eps: float = 1e-6) -> (y: T[..., D]) where T: float32 | float64",
        "f(mut acc: float32[N], mask: bool[N]?, xs: (int32 | int64)[_, 3]*, any: Tensor) -> ()",
        "f(a: T[N], b: U[M], k: int = 2) -> (c: T[N + M, 2 * (N - 1), N / k, N - (M - 1)], s: U[])",
        r#"f(x: float32 "the \"input\"", s: str = "a\\b" "why", to: dtype = int8, on: device = cuda:1) -> (y: to[3] "out")"#,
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

    let pool = "f(x: T[N], k: int) -> (y: T[N / k + 2])";
    assert_eq!(infer(pool, &[("x", &["10"]), ("k", &["-20"])]).unwrap(), "1");
    assert_fails(infer(pool, &[("x", &["10"]), ("k", &["-4"])]), &["`y`", "not a valid size"]);
}

const HEAD: &str = "format = 1\nname = 'demo'\nversion = '1.0.0'\n";
const OP: &str =
    "[[op]]\nschema = 'f(x: float32[N]) -> (y: float32[N])'\nkernels = { cpu = 'f' }\n";

#[test]
fn a_wrong_manifest_is_refused_with_its_cause() {
    let whole = format!("{HEAD}{OP}");
    assert_eq!(Manifest::parse(&whole).unwrap().ops.len(), 1);
    for (from, to, message) in [
        (
            "format = 1",
            "format = 2\nnovelty = 1",
            "it has format 2, and this opdock reads format 1",
        ),
        ("format = 1", "", "start with `format = 1`"),
        ("format = 1", "format = '1'", "must be the number 1, without quotes"),
        ("version", "verison", "unknown key `verison`; did you mean `version`?"),
        ("'1.0.0'", "1.0", "`version` must be text in quotes"),
        ("'demo'", "'a.b'", "cannot be a plugin's name"),
        ("[[op]]", "[op]", "must be written [[op]]"),
        ("kernels", "kernel", "op `f`: unknown key `kernel`; did you mean `kernels`?"),
        ("cpu", "cdua", "did you mean `cuda`"),
        ("cpu", "'cpu:avx3'", "did you mean `avx2`"),
        ("cpu", "'cpu:int8'", "a dtype that the schema does not allow"),
        ("y: float32[N]", "y: float32[M]", "do not determine `M` of `y`"),
        ("kernels", "args = ['x']\nkernels", "leaves out `y`"),
        ("kernels", "args = ['x', 'yy']\nkernels", "did you mean `y`"),
        ("kernels", "workspace = '4 * M'\nkernels", "column 5: the inputs do not determine `M`"),
        ("kernels", "backward = 'g'\nkernels", "its backward op `g` is not among"),
        ("kernels", "backward = 'f'\nkernels", "gives `y`, which is not `grad_<input>`"),
        ("}\n", &format!("}}\n{OP}"), "declares the op `f` twice"),
        ("}\n", "", "line 6"),
    ] {
        assert_fails(Manifest::parse(whole.replacen(from, to, 1)), &[message]);
    }
}
