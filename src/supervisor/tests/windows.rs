//! A Job Object, with Node as the program: it is on every machine that runs pi.

use tokio::io::AsyncRead;

use super::*;
use crate::store::files;

/// Starts a detached child that holds our stdout open for as long as it lives, and says so.
const START_A_DAEMON: &str = "require('child_process')
    .spawn(process.execPath, ['-e', 'setTimeout(() => {}, 300000)'], { detached: true, stdio: 'inherit' }).unref();
    console.log('started');";

fn env() -> Env {
    let wanted = ["PATH", "PATHEXT", "SYSTEMROOT", "COMSPEC"];
    std::env::vars().filter(|(name, _)| wanted.contains(&name.to_uppercase().as_str())).collect()
}

fn node(script: &str) -> Command {
    let program = find_program("node", &env()).expect("the tests need Node on PATH");
    let mut command = Command::new(program, &std::env::temp_dir(), env());
    command.args(["-e", script]);
    command
}

async fn closes_within(patience: Duration, stream: &mut (impl AsyncRead + Unpin)) -> bool {
    tokio::time::timeout(patience, stream.read_to_end(&mut Vec::new())).await.is_ok()
}

#[tokio::test]
async fn input_output_and_exit_code_pass_through_unchanged() {
    let (mut tree, mut pipes) = Tree::spawn(&node("process.stdin.pipe(process.stdout); process.exitCode = 7")).unwrap();
    feed(pipes.stdin).send("é\n".into()).unwrap();
    assert_eq!(next_line(&mut pipes.stdout).await, "é");
    assert_eq!(tree.exited().await, Some(7));
}

#[tokio::test]
async fn a_daemon_ends_with_the_program() {
    let captured = capture(&node(START_A_DAEMON), 100, PATIENCE).await.unwrap();
    assert_eq!((captured.code, &captured.stdout[..]), (Some(0), &b"started\n"[..]));
}

#[tokio::test]
async fn in_a_terminal_a_daemon_lives_until_the_tree_is_ended_or_dropped() {
    for is_dropped in [false, true] {
        let (mut tree, mut pipes) = Tree::spawn(&Command { like_a_terminal: true, ..node(START_A_DAEMON) }).unwrap();
        assert_eq!(tree.exited().await, Some(0));
        assert!(!closes_within(Duration::from_millis(500), &mut pipes.stdout).await);
        if is_dropped {
            drop(tree);
        } else {
            tree.end().await;
            assert!(tree.is_gone());
        }
        assert!(closes_within(PATIENCE, &mut pipes.stdout).await);
    }
}

#[tokio::test]
async fn killing_the_host_ends_the_tree() {
    // The test runs itself as the host, whose program stays connected to us for as long as it lives.
    const PORT: &str = "PI_DEPUTY_TEST_PORT";
    if let Ok(port) = std::env::var(PORT) {
        let _tree = Tree::spawn(&node(&format!("require('net').connect({port}, '127.0.0.1')"))).unwrap();
        return tokio::time::sleep(2 * PATIENCE).await;
    }
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut host = std::process::Command::new(std::env::current_exe().unwrap());
    host.arg("killing_the_host_ends_the_tree").env(PORT, listener.local_addr().unwrap().port().to_string());
    let mut host = host.stdout(std::process::Stdio::null()).spawn().unwrap();
    let accepted = tokio::time::timeout(PATIENCE, listener.accept()).await;
    host.kill().unwrap();
    host.wait().unwrap();
    assert!(closes_within(PATIENCE, &mut accepted.unwrap().unwrap().0).await);
}

#[tokio::test]
async fn a_shell_script_keeps_its_quotes() {
    let command = Command::shell(r#"echo "a b"&& exit 3"#, &std::env::temp_dir(), env());
    let captured = capture(&command, 100, PATIENCE).await.unwrap();
    assert_eq!((captured.code, &captured.stdout[..]), (Some(3), &b"\"a b\"\r\n"[..]));
}

#[tokio::test]
async fn npms_own_launcher_passes_on_what_cmd_could_not() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("package.json", r#"{"name": "tool", "version": "1.0.0", "bin": "tool.js"}"#),
        ("tool.js", "#!/usr/bin/env node\nprocess.stdout.write(process.argv[2])"),
    ] {
        files::write_atomically(&folder.path().join("tool").join(name), text.as_bytes()).unwrap();
    }
    let script = "npm install --global --install-links --offline --cache cache --prefix bin ./tool";
    let install = Command::shell(script, folder.path(), env());
    let installed = capture(&install, 100_000, 4 * PATIENCE).await.unwrap();
    assert_eq!(installed.code, Some(0), "{}", installed.stderr);

    let bin = Env::from([("Path".into(), folder.path().join("bin").display().to_string())]);
    let word = format!("{{\"a\": \"%PATH% & b\"}}\n{}", "x".repeat(9000));
    let mut command = Command::new(find_program("tool", &bin).unwrap(), folder.path(), env());
    assert_eq!(capture(command.args([&word]), 100_000, PATIENCE).await.unwrap().stdout, word.as_bytes());
}
