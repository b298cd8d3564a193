use opdock_core::export;

#[export]
async fn waits() {}

#[export]
unsafe fn trusts() {}

#[export]
fn generic<T>(_x: T) {}

#[export]
fn vague(_x: impl Copy) {}

#[export(name = "has.dots")]
fn renamed() {}

#[export(rename = "other")]
fn unknown_option() {}

#[export]
struct NotAFunction;

struct Plain;

impl Plain {
    #[export]
    fn method(&self) {}
}

#[export]
fn _library_ctx() {}

fn main() {}
