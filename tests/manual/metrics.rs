//! A real Prometheus exporter and a real subscriber see what opdock does.

#![cfg(target_os = "linux")]

use metrics_exporter_prometheus::PrometheusBuilder;
use opdock::plugins::InstallOptions;
use opdock::{Result, Tensor};
use opdock_testkit::cached_plugin;
use std::io::{Read, Seek, Write};
use std::net::{TcpListener, TcpStream};

#[test]
fn calls_upgrades_and_restarts_are_reported() -> Result<()> {
    let install = |flags: &[&str]| {
        let options = InstallOptions::new().isolated(true).replace(true);
        // SAFETY: the plugin is the test's own.
        unsafe { options.install(cached_plugin("tests/fixtures/versioned.c", flags)) }
    };
    let (x, mut y) = (Tensor::zeros::<f32>(&[3])?, Tensor::zeros::<f32>(&[3])?);
    // An op that is older than the recorder counts too.
    let plugin = install(&[])?;
    let old = plugin.op("shift")?;
    old.call((&x,))?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    PrometheusBuilder::new().with_http_listener(address).install().unwrap();
    let mut log = tempfile::tempfile()?;
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_max_level(tracing::Level::DEBUG)
        .with_writer(log.try_clone()?)
        .init();

    old.call((&x,))?;
    old.plan((&x,))?.run_into((&x,), (&mut y,))?;
    old.invoke().arg(&x).sizes_with(|_, _, _, _| Err("no memory".into())).unwrap_err();
    old.call_into((&x,), ()).unwrap_err();
    install(&["-DVERSION=\"1.1.0\""])?;
    install(&["-DVERSION=\"2.0.0\""]).unwrap_err();
    install(&["-DNAME=\"other\""])?;
    plugin.op("crash")?.call(()).unwrap_err();
    plugin.op("shift")?.call((&x,))?;

    let (mut server, mut page) = (TcpStream::connect(address)?, String::new());
    server.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    server.read_to_string(&mut page)?;
    for line in [
        r#"opdock_op_calls_total{op="demo.shift",version="1.0.0"} 4"#,
        r#"opdock_op_errors_total{op="demo.shift",version="1.0.0"} 2"#,
        r#"opdock_op_seconds_count{op="demo.shift",version="1.0.0"} 4"#,
        r#"opdock_op_calls_total{op="demo.shift",version="1.1.0"} 1"#,
        r#"opdock_op_errors_total{op="demo.shift",version="1.1.0"} 0"#,
        r#"opdock_op_errors_total{op="demo.crash",version="1.1.0"} 1"#,
        r#"opdock_installs_total{plugin="other",outcome="ok"} 1"#,
        r#"opdock_upgrades_total{plugin="demo",outcome="ok"} 1"#,
        r#"opdock_upgrades_total{plugin="demo",outcome="failed"} 1"#,
        r#"opdock_worker_restarts_total{plugin="demo",version="1.1.0"} 1"#,
    ] {
        assert!(page.lines().any(|it| it == line), "{line} is not in:\n{page}");
    }

    log.rewind()?;
    let log = std::io::read_to_string(log)?;
    assert!(
        log.contains(r#"op{op="demo.crash" version="1.1.0"}: opdock: demo.crash crashed"#),
        "{log}"
    );
    assert!(log.contains("upgraded the plugin `demo`"), "{log}");
    Ok(())
}
