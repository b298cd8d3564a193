//! torchvision's extension, on the stand-in for PyTorch.

#![cfg(all(feature = "torch", target_os = "linux"))]

use super::{counting, floats, vector};
use opdock::plugins::{self, InstallOptions};
use opdock::{Module, Tensor, TensorView, Value};
use opdock_testkit::{assert_fails, prerequisite, repo, scratch};

fn library() -> Option<std::path::PathBuf> {
    prerequisite("torchvision/_C_stable.so")
}

fn load() -> Option<Module> {
    // SAFETY: the tests trust torchvision.
    Some(unsafe { Module::load(library()?) }.unwrap())
}

/// The second box overlaps the first, and the third is the best.
fn boxes() -> (Tensor, Tensor) {
    let corners = [[0.0f32, 0.0, 4.0, 4.0], [0.0, 0.0, 4.0, 5.0], [4.0, 4.0, 7.0, 7.0]];
    (Tensor::from_vec(corners.concat(), &[3, 4]).unwrap(), vector(&[0.8f32, 0.7, 0.9]))
}

fn indices(result: opdock::Result<Value>) -> Vec<i64> {
    // A result is the caller's own, so it can be written.
    let mut kept: Tensor = result.unwrap().get().unwrap();
    kept.as_mut_slice().unwrap().to_vec()
}

#[test]
fn an_operator_takes_tensors_and_views_of_any_strides() {
    let Some(module) = load() else { return };
    let (nms, (boxes, mut scores)) = (module.function("torchvision::nms").unwrap(), boxes());
    assert_eq!(indices(nms.call((&boxes, &scores, 0.5))), [2, 0]);
    let backwards = ndarray::array![0.9f32, 0.7, 0.8];
    let reversed = TensorView::try_from(backwards.slice(ndarray::s![..;-1])).unwrap();
    assert_eq!(indices(nms.call((&boxes.view(), &reversed, 0.5))), [2, 0]);

    assert_fails(
        nms.call((&scores, &scores, 0.5)),
        &["torchvision::nms", "boxes should be a 2d tensor, got 1D"],
    );
    assert_fails(
        nms.call((&boxes, &scores)),
        &["`iou_threshold` is missing", "nms(Tensor dets, Tensor scores"],
    );
    assert_fails(nms.call((&boxes, "high", 0.5)), &["`scores`: expected a tensor"]);
    // It prints this failure to `std::cerr`, which nothing else in this process has constructed.
    let (roi_align, rois) = (module.function("torchvision::roi_align").unwrap(), counting(&[0, 5]));
    assert_fails(roi_align.call((&boxes, &rois, 1.0, 2, 2, -1, false)), &["out of range"]);
    assert_fails(module.function("nms"), &["torchvision::nms"]);
    // No call has kept a reference.
    scores.view_mut().unwrap();
}

#[test]
fn the_callbacks_of_a_convolution_compute() {
    let Some(module) = load() else { return };
    let (image, weight, bias) =
        (counting(&[1, 1, 2, 2]), counting(&[1, 1, 2, 2]), vector(&[0.5f32]));
    let (offset, mask) =
        (Tensor::zeros::<f32>(&[1, 8, 1, 1]).unwrap(), Tensor::zeros::<f32>(&[1, 1]).unwrap());
    let convolve = module.function("torchvision::deform_conv2d").unwrap();
    assert_eq!(
        floats(
            convolve.call((&image, &weight, &offset, &mask, &bias, 1, 1, 0, 0, 1, 1, 1, 1, false))
        ),
        [14.5]
    );

    let backward = module.function("torchvision::_deform_conv2d_backward").unwrap();
    let grad = Tensor::from_vec(vec![2.0f32], &[1, 1, 1, 1]).unwrap();
    let grads: Vec<Tensor> = backward
        .call_as((&grad, &image, &weight, &offset, &mask, &bias, 1, 1, 0, 0, 1, 1, 1, 1, false))
        .unwrap();
    assert_eq!(grads[1].to_vec::<f32>().unwrap(), [0.0, 2.0, 4.0, 6.0]);
}

#[test]
fn installed_its_operators_are_ops_through_a_reload() {
    let Some(library) = library() else { return };
    let (boxes, scores) = boxes();
    // SAFETY: the tests trust torchvision.
    let plugin = unsafe { plugins::install(library) }.unwrap();
    let schema = "nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> (output: Tensor)";
    assert_eq!(
        (plugin.name(), plugin.op("nms").unwrap().schema().to_string()),
        ("torchvision", schema.into())
    );
    // SAFETY: the tests trust torchvision, whose file has not changed.
    unsafe { plugin.reload() }.unwrap();
    let nms = opdock::ops::get("torchvision.nms").unwrap();
    assert_eq!(
        indices(nms.invoke().arg(&boxes).named("iou_threshold", 0.9).arg(&scores).call()),
        [2, 0, 1]
    );
    assert!(
        plugin
            .function("torchvision::_cuda_version")
            .unwrap()
            .call(())
            .unwrap()
            .get::<i64>()
            .unwrap()
            > 13_000
    );
    plugins::uninstall("torchvision").unwrap();
}

#[test]
fn a_manifest_adds_shapes_and_a_wrong_one_installs_nothing() {
    let Some(library) = library() else { return };
    let (folder, text) = (
        scratch(),
        std::fs::read_to_string(repo("examples/torchvision/torchvision.toml")).unwrap(),
    );
    std::os::unix::fs::symlink(library, folder.path().join("_C_stable.so")).unwrap();
    let install = |text: &str| {
        std::fs::write(folder.path().join("vision.toml"), text).unwrap();
        // SAFETY: the tests trust torchvision.
        unsafe { InstallOptions::new().name("vision").install(folder.path().join("vision.toml")) }
    };
    assert_fails(
        install(&text.replace("::roi_pool", "::roi_pull")),
        &["torchvision::roi_pull", "torchvision::roi_pool"],
    );
    assert_fails(
        install(&text.replace(", iou_threshold: float", "")),
        &["takes (dets, scores, iou_threshold)"],
    );
    assert!(opdock::ops::find("vision.nms").is_none());

    let (plugin, (boxes, scores)) = (install(&text).unwrap(), boxes());
    assert_eq!(indices(plugin.op("nms").unwrap().call((&boxes, &scores, 0.5))), [2, 0]);
    assert_fails(
        plugin.op("nms").unwrap().call((&boxes, &counting(&[2]), 0.5)),
        &["`dets` makes N = 3"],
    );
    let (image, rois) = (
        counting(&[1, 1, 2, 2]),
        Tensor::from_vec(vec![0.0f32, 0.0, 0.0, 1.0, 1.0], &[1, 5]).unwrap(),
    );
    let mut pooled = counting(&[1, 1, 1, 1]);
    plugin.op("roi_align").unwrap().call_into((&image, &rois, 1.0, 1, 1), (&mut pooled,)).unwrap();
    let spread = plugin
        .op("roi_align_backward")
        .unwrap()
        .call((&pooled, &image, &rois, 1.0, 1, 1, 1, false));
    assert_eq!(floats(spread), [0.375; 4]);
}
