//! The parser of saved device modules, on good and damaged input.

use opdock_backend::payload::{Kernel, Payload};
use opdock_core::DType;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

fn kernels() -> impl Strategy<Value = Vec<Kernel>> {
    let dtype =
        any::<(u8, u8, u16)>().prop_map(|(code, bits, lanes)| DType::new(code, bits, lanes));
    let parts = ("\\w{0,9}", vec(dtype, 0..4), vec("[a-z.]{0,9}", 0..3), vec(any::<i32>(), 0..4));
    let kernel = parts.prop_map(|(name, params, launch_tags, param_tags)| Kernel {
        name,
        params,
        launch_tags,
        param_tags,
    });
    vec(kernel, 0..4)
}

/// The format is TVM's, so it must not drift with our writer.
#[test]
fn reads_the_stored_layout() {
    let stored = b"\x02\0\0\0\0\0\0\0cl\x01\0\0\0\0\0\0\0\
        \x01\0\0\0\0\0\0\0k\x01\0\0\0\0\0\0\0k\
        \x01\0\0\0\0\0\0\0\x02\x20\x01\0\
        \x01\0\0\0\0\0\0\0\x0a\0\0\0\0\0\0\0blockIdx.x\
        \x01\0\0\0\0\0\0\0\x07\0\0\0\
        \x04\0\0\0\0\0\0\0code";
    let (params, launch_tags) = (vec![DType::F32], vec!["blockIdx.x".into()]);
    let kernels = vec![Kernel { name: "k".into(), params, launch_tags, param_tags: vec![7] }];
    assert_eq!(Payload::parse(stored).unwrap(), Payload { format: "cl", kernels, code: b"code" });
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn reads_what_was_written_and_no_prefix(kernels in kernels(), code in vec(any::<u8>(), 0..40)) {
        let payload = Payload { format: "cl", kernels, code: &code };
        let bytes = payload.to_bytes();
        prop_assert_eq!(Payload::parse(&bytes).unwrap(), payload);
        for end in 0..bytes.len() {
            let error = Payload::parse(&bytes[..end]).unwrap_err();
            prop_assert!(error.message().starts_with("the device module is damaged"));
        }
    }

    #[test]
    fn damage_gives_an_error_or_a_module(kernels in kernels(), hits in vec(any::<(Index, u8)>(), 1..5)) {
        let mut bytes = Payload { format: "ptx", kernels, code: b"code" }.to_bytes();
        for (at, byte) in hits {
            *at.get_mut(&mut bytes) = byte;
        }
        match Payload::parse(&bytes) {
            Ok(payload) => {
                let again = payload.to_bytes();
                prop_assert_eq!(Payload::parse(&again).unwrap(), payload);
            }
            Err(error) => prop_assert_eq!(error.kind(), "ValueError"),
        }
    }
}
