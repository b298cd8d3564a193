//! Manifests, which need no runtime.

use opdock_ops::Manifest;
use opdock_testkit::assert_fails;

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
        ("kernels", "workspace = '4 * M'\nkernels", "column 5: no input determines `M`"),
        ("kernels", "pure = 0\nkernels", "`pure` must be true or false"),
        ("'f' }", "[] }", "it has no kernel"),
        ("'f' }", "{ function = 'f', when = 'M == 1' } }", "no input determines `M`"),
        ("'f' }", "{ function = 'f', wen = 'N == 1' } }", "did you mean `when`"),
        ("'f' }", "['f', { function = 'g', when = 'N == 1' }] }", "never runs"),
        ("cpu", "'cpu:sm90'", "only a cuda kernel has an architecture"),
        ("kernels", "backward = 'g'\nkernels", "its backward op `g` is not among"),
        ("kernels", "backward = 'f'\nkernels", "gives `y`, which is not `grad_<input>`"),
        ("}\n", &format!("}}\n{OP}"), "declares the op `f` twice"),
        ("}\n", "", "line 6"),
    ] {
        assert_fails(Manifest::parse(whole.replacen(from, to, 1)), &[message]);
    }
}

#[test]
fn a_string_that_is_no_longer_allowed_breaks_callers() {
    let breaks = |old: &str, new: &str| {
        let [old, new] = [old, new].map(|mode| {
            let op = format!("[[op]]\nschema = '''f(mode: {mode}) -> ()'''\nkernels.cpu = 'f'");
            Manifest::parse(format!("format = 1\nname = 'a'\nversion = '1.0.0'\n{op}")).unwrap()
        });
        opdock_ops::Interface::from(&old).broken_by(&(&new).into())
    };
    let (one, two) = (r#"("a" | "b")"#, r#"("a" | "b" | "c")"#);
    assert_eq!(breaks(two, one), [r#"f: `mode` is now only "a" or "b""#]);
    assert_eq!(breaks("str", two).len(), 1);
    assert!(breaks(one, two).is_empty() && breaks(two, "str").is_empty());
}
