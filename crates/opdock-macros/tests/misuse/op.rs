use opdock_core::{Float, TensorView, op};

#[op("f(x: flaot32[N]) -> ()")]
fn wrong_schema(_x: &[f32]) {}

#[op("f(x: float32[N]) -> (y: float32[M])")]
fn open_output(_x: &[f32], _y: &mut [f32]) {}

#[op("f(x: float32[N]) -> ()", target = "cpu when M == 1")]
fn wrong_condition(_x: &[f32]) {}

#[op("f(gate: float32[N], up: float32[N]) -> ()")]
fn swapped(_up: &[f32], _gate: &[f32]) {}

#[op("f(x: float32[N]) -> (y: float32[N])")]
fn too_few(_x: &[f32]) {}

#[op("f(x: float32[N]) -> ()")]
fn writes_an_input(_x: &mut [f32]) {}

#[op("f() -> (y: float32[1])")]
fn reads_an_output(_y: &[f32]) {}

#[op("f(x: T[N]) -> () where T: float32 | float64")]
fn one_dtype_of_two(_x: &[f32]) {}

#[op("f(x: float32[N]?) -> ()")]
fn not_optional(_x: &[f32]) {}

#[op("f(x: float32[N, D] rows) -> ()")]
fn slice_with_gaps(_x: &[f32]) {}

#[op("f(eps: float) -> ()")]
fn wrong_scalar(_eps: i64) {}

#[op("f(x: float32[N]) -> (y: float32[M <= N])")]
fn returns_no_size(_x: &[f32], _y: &mut [f32]) {}

#[op("f(x: T[N]) -> ()")]
fn any_dtype<T: Float>(_x: &[T]) {}

#[op("f(x: T[N], w: U[N]) -> () where T: float32 | float64, U: float32 | float64")]
fn one_type_for_two<T: Float>(_x: &[T], _w: TensorView<'_, T>) {}

// Other names are fine, as is a dtype that another kernel takes.
#[op("f(x: T[N], k: int) -> () where T: float32 | float64", kernel("cpu:float64") = main)]
fn fits(_input: &[f32], _count: usize) {}

fn main() {}
