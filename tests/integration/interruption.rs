//! Tests and scripts leave nothing behind, however they are ended.

use std::path::Path;
use std::process::Command;

use testkit::guardian::temporary_folder;
use testkit::process::{Process, Signal};
use testkit::rig::output;
use testkit::{DEADLINE, await_that, await_value};

/// Stands in for a server that has a child and is frozen. Each adds its id to the file in `IDS`.
const SERVER: &str = r#"sleep 100 & echo $! $$ >>"$IDS"; kill -STOP $$"#;
const COMMAND: &str = r#"echo $$ >>"$IDS"; exec sleep 100"#;
const CHILDREN: usize = 3;

fn bash(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", script]);
    command
}

/// An orphan may stay a zombie, where nothing reaps it.
fn is_running(id: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

async fn expect_nothing_to_outlive(mut command: Command) {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL] {
        let notes = temporary_folder();
        let temporary = temporary_folder();
        let file = notes.path().join("ids");
        let log = notes.path().join("log");
        std::fs::write(&file, "").unwrap();
        let ids = || std::fs::read_to_string(&file).unwrap();
        let running = async || ids().split_whitespace().filter(|id| is_running(id)).count();
        let folders = async || temporary.path().read_dir().unwrap().count();

        command.env("IDS", &file).env("TMPDIR", temporary.path());
        let mut owner = Process::spawn(&mut command, &log, Signal::SIGKILL);
        await_value("children to start", CHILDREN, running).await;
        await_that("them to be watched", async || owner.log().contains("ready")).await;
        assert_eq!(folders().await, 1);
        // To the owner alone, so that no child ends merely because it shares the group.
        assert!(bash(&format!("kill -s {signal} {}", owner.id())).status().unwrap().success());
        await_value(&format!("children after {signal}"), 0, running).await;
        await_value(&format!("folders after {signal}"), 0, folders).await;
        assert!(!owner.exit_status().await.success());
    }
}

/// Under `nohup` or in a shell's background, some signals would be ignored from the start.
fn with_default_signals(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("env");
    command.arg("--default-signal").arg(program.as_ref());
    command
}

#[tokio::test]
async fn a_test_leaves_nothing_behind() {
    if std::env::var_os("TEST_AWAITS_SIGNAL").is_some() {
        return await_signal().await;
    }
    let mut command = with_default_signals(std::env::current_exe().unwrap());
    command.args(["--exact", "interruption::a_test_leaves_nothing_behind", "--nocapture"]);
    command.env("TEST_AWAITS_SIGNAL", "1");
    expect_nothing_to_outlive(command).await;
}

async fn await_signal() {
    let folder = temporary_folder();
    let _server = Process::spawn(&mut bash(SERVER), &folder.path().join("log"), Signal::SIGKILL);
    tokio::join!(biased; output(bash(COMMAND)), async { println!("ready") });
}

#[tokio::test]
async fn a_script_leaves_nothing_behind() {
    let script = format!(
        r#"source scripts/lib/servers.sh
        job() {{ bash -c "$1"; }}
        in_background KILL job "$1"
        in_background KILL bash -c "$2"
        echo ready
        guarded sleep {}"#,
        DEADLINE.as_secs()
    );
    let mut command = with_default_signals("bash");
    command.args(["-euc", &script, "bash", SERVER, COMMAND]);
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    expect_nothing_to_outlive(command).await;
}
