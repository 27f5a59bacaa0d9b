use super::{assert_idle, assert_leads, record_during, slow_backend, stalls, text};
use hotwait_test_macros::parallel_test;
use hotwait_tests::{Lab, POSTGRESQL_SETTING, Running, list, postgresql};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

#[parallel_test]
fn redis_stalls_where_a_command_blocks_its_loop() {
    let (lab, backend) = (Lab::default(), slow_backend(Duration::from_millis(400)));
    let mut redis = lab.start("redis-server --port 0 --unixsocket redis.sock");
    let client = redis.poll(|_| UnixStream::connect(lab.path("redis.sock")).ok());
    let ask = |command: &str| {
        (&client).write_all(format!("{command}\r\n").as_bytes()).unwrap();
        BufReader::new(&client).lines().next().unwrap().unwrap()
    };
    assert_eq!(ask("SET cart full"), "+OK");
    assert_idle(&lab, redis.pid());
    let migrate = || drop(ask(&format!("MIGRATE 127.0.0.1 {backend} cart 0 60000 COPY")));
    assert_leads(&record_during(&lab, redis.pid(), migrate), &["poll"], Some(backend));
}

#[parallel_test]
fn postgresql_stalls_on_a_row_and_not_on_its_clients() {
    let (lab, setting) = (Lab::default(), POSTGRESQL_SETTING);
    let server = postgresql(&lab);
    let script = format!(
        "{setting}; exec psql -qAt -c 'CREATE TABLE stock AS SELECT 0 AS n' -c '\\echo ready' -f -"
    );
    let mut session = Running::start(lab.command("sh").args(["-ec", &script]));
    session.await_line("ready");
    assert_idle(&lab, server.pid());

    // The holder of the row waits for its client meanwhile.
    let sale = "BEGIN;\nUPDATE stock SET n = n + 1;\n\\sleep 100 ms\nCOMMIT;\n";
    std::fs::write(lab.path("sale.sql"), sale).unwrap();
    let load = || drop(lab.shell(&format!("{setting}; pgbench -n -f sale.sql -c 2 -t 4")).ok());
    let recorded = record_during(&lab, server.pid(), load);
    assert_leads(&recorded, &["XactLockTableWait", "postgresql.rules"], None);
    assert!(stalls(&recorded).iter().all(|it| it["place"] != "secure_read"));
    let view = recorded.json("stalls");
    for place in ["secure_read", "CheckpointerMain", "WalWriterMain"] {
        let group = list(&view["idle"]).iter().find(|it| it["place"] == place);
        assert!(
            group.is_some_and(|it| text(it, "reason").contains("postgresql.rules")),
            "{view:#}"
        );
    }
    session.finish().ok();
    server.interrupt().ok();
}
