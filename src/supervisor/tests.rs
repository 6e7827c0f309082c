//! The supervisor against real processes. The eight kinds of descendant are covered end to end, in the real pi.

use super::*;
use crate::testing::system_env;

const PATIENCE: Duration = Duration::from_secs(30);

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh".into(), Path::new("/"), system_env());
    command.args(["-c", script]);
    command
}

async fn first_line(stdout: &mut pipe::Receiver) -> String {
    let mut line = String::new();
    tokio::io::AsyncBufReadExt::read_line(&mut tokio::io::BufReader::new(stdout), &mut line).await.unwrap();
    line.trim().to_owned()
}

fn is_alive(pid: &str) -> bool {
    assert!(pid.parse::<u32>().is_ok(), "{pid:?} is not a process id");
    Path::new("/proc").join(pid).exists()
}

#[tokio::test]
async fn output_and_exit_code_pass_through_unchanged() {
    let mut command = shell(r#"printf %s "$1$PI_DEPUTY_KEEPER"; echo oops >&2; exit 7"#);
    command.args(["sh", "a'  \\b;\n$(c) *'"]);
    let captured = capture(&command, 100, PATIENCE).await.unwrap();
    assert_eq!(
        (captured.code, &captured.stdout[..], &captured.stderr[..]),
        (Some(7), &b"a'  \\b;\n$(c) *'"[..], "oops\n")
    );
}

#[tokio::test]
async fn the_program_inherits_no_lifeline_and_no_ignored_signal() {
    let script = "for fd in 2 3 4; do [ -e /proc/$$/fd/$fd ] && echo $fd; done; (kill -INT $$); echo survived";
    let captured = capture(&shell(script), 100, PATIENCE).await.unwrap();
    assert_eq!((captured.code, &captured.stdout[..]), (Some(130), &b"2\n"[..]));
}

#[tokio::test]
async fn capture_is_bounded_in_size_and_time() {
    let endless = capture(&shell("yes"), 1000, PATIENCE).await;
    assert_eq!(endless.err().unwrap().kind(), io::ErrorKind::FileTooLarge);
    let silent = capture(&shell("sleep 300"), 1000, Duration::from_millis(50)).await;
    assert_eq!(silent.err().unwrap().kind(), io::ErrorKind::TimedOut);
}

#[tokio::test]
async fn ending_asks_first() {
    let (mut tree, mut pipes) = Tree::spawn(&shell("trap 'exit 42' TERM; echo ready; sleep 300 & wait")).unwrap();
    first_line(&mut pipes.stdout).await;
    tree.end().await;
    assert_eq!(tree.exited().await, Some(42));
}

#[tokio::test]
async fn a_stubborn_daemon_is_killed_with_or_without_the_kernels_list_of_children() {
    let keeper = include_str!("keeper.sh");
    let without_list = keeper.replace("/children", "/absent");
    for script in [keeper, &without_list] {
        let daemon = shell(r#"(setsid sh -c 'trap "" TERM; echo $$; exec sleep 300' &); sleep 300"#);
        let (mut tree, mut pipes) = Tree::spawn_with(script, &daemon).unwrap();
        let pid = first_line(&mut pipes.stdout).await;
        assert!(is_alive(&pid));
        tree.end().await;
        assert!(!is_alive(&pid));
    }
}

#[tokio::test]
async fn an_order_that_comes_before_the_start_is_not_lost() {
    for _ in 0..50 {
        let (mut tree, _pipes) = Tree::spawn(&shell("sleep 300")).unwrap();
        tree.end().await;
        assert!(tree.exited().await.is_some_and(|code| code > 128));
    }
}

#[tokio::test]
async fn in_a_terminal_a_background_job_lives_until_the_end() {
    let command = Command { like_a_terminal: true, ..shell("sleep 300 & echo $! >&2") };
    let (mut tree, mut pipes) = Tree::spawn(&command).unwrap();
    let pid = first_line(&mut pipes.stdout).await;
    assert_eq!(tree.exited().await, Some(0));
    assert!(tokio::time::timeout(Duration::from_millis(200), tree.gone()).await.is_err());
    assert!(is_alive(&pid));
    tree.end().await;
    assert!(!is_alive(&pid));
}

#[tokio::test]
async fn a_search_for_the_command_does_not_find_its_keeper() {
    let captured = capture(&shell("cat /proc/$PPID/cmdline"), 1000, PATIENCE).await.unwrap();
    assert_eq!(captured.stdout, b"/bin/sh\0-c\0eval \"$PI_DEPUTY_KEEPER\"\0pi-deputy-keeper\0");
}

#[tokio::test]
async fn killing_the_keeper_does_not_hang_us() {
    let captured = capture(&shell("kill -KILL $PPID; sleep 300"), 100, PATIENCE).await.unwrap();
    assert_eq!(captured.code, None);
}

#[test]
fn a_relative_path_entry_is_never_searched() {
    let relative = "../".repeat(std::env::current_dir().unwrap().components().count()) + "bin";
    assert!(Path::new(&relative).join("sh").exists());
    assert_eq!(find_program("sh", &Env::from([("PATH".into(), relative)])), None);
    assert!(find_program("sh", &system_env()).is_some());
}
