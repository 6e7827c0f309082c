//! One suite for each of the keeper's strategies. Linux runs both, in its `/bin/sh` and in bash.

use std::path::Path;

use std::io;

use super::*;
use crate::supervisor::capture::collect;
use crate::supervisor::strategy::Strategy;
use crate::supervisor::suspension::unix::Watcher;
use crate::testing::system_env;

type Make = fn() -> Strategy;

macro_rules! suite {
    ($($test:ident),* $(,)?) => {
        #[cfg(target_os = "linux")]
        suite!(on_linux = strategy::linux; $($test)*);
        #[cfg(target_os = "linux")]
        suite!(on_linux_in_bash = || Strategy { shell: "/bin/bash", ..strategy::linux() }; $($test)*);
        suite!(on_macos = strategy::macos; $($test)*);
        #[cfg(target_os = "linux")]
        suite!(on_macos_in_bash = || Strategy { shell: "/bin/bash", ..strategy::macos() }; $($test)*);
    };
    ($name:ident = $make:expr; $($test:ident)*) => {
        mod $name {
            use super::*;
            $(#[tokio::test] async fn $test() { super::$test($make).await })*
        }
    };
}

suite!(
    output_and_exit_code_pass_through_unchanged,
    the_program_inherits_no_socket_and_no_ignored_signal,
    a_variable_of_any_name_arrives_and_is_on_no_command_line,
    ending_asks_first,
    no_descendant_survives_an_order_our_death_or_the_programs_exit,
    a_stubborn_child_without_an_environment_is_remembered_when_its_parent_ends,
    another_tree_is_left_alone,
    an_order_that_comes_before_the_start_is_not_lost,
    in_a_terminal_a_background_job_lives_until_the_end,
    a_search_for_the_command_does_not_find_its_keeper,
    killing_the_keeper_does_not_hang_us,
    a_stopped_hosts_trees_pause_and_its_other_children_do_not,
);

fn shell(script: &str) -> Command {
    Command::shell(script, Path::new("/"), system_env())
}

fn spawn(make: Make, command: &Command) -> (Tree, Pipes) {
    Tree::spawn_with(make(), command).unwrap()
}

async fn output_of(make: Make, command: &Command) -> Captured {
    collect(spawn(make, command), b"", 1000, PATIENCE).await.unwrap()
}

/// A process that ignores SIGTERM, runs `setup` and prints its id. In Perl, because macOS has no `setsid` program.
fn stubborn(setup: &str) -> String {
    format!(r#"/usr/bin/perl -MPOSIX -e '$SIG{{TERM}} = "IGNORE"; {setup}; syswrite STDOUT, "$$\n"; sleep 300'"#)
}

/// An orphan may stay a zombie for a while, where the keeper does not adopt it.
fn is_alive(pid: &str) -> bool {
    state(pid).is_some_and(|letter| letter != b'Z')
}

/// The letter that `ps` shows.
fn state(pid: &str) -> Option<u8> {
    assert!(pid.parse::<u32>().is_ok(), "{pid:?} is not a process id");
    let state = std::process::Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
    state.trim_ascii().first().copied()
}

async fn output_and_exit_code_pass_through_unchanged(make: Make) {
    let mut command = shell(r#"printf %s "$1$PI_DEPUTY_KEEPER"; echo oops >&2; exit 7"#);
    let captured = output_of(make, command.args(["sh", "a'  \\b;\n$(c) *'"])).await;
    assert_eq!(
        (captured.code, &captured.stdout[..], &captured.stderr[..]),
        (Some(7), &b"a'  \\b;\n$(c) *'"[..], "oops\n")
    );
}

async fn the_program_inherits_no_socket_and_no_ignored_signal(make: Make) {
    let script = "for fd in 2 3 4; do [ -e /dev/fd/$fd ] && echo $fd; done; kill -INT $$; echo survived";
    let captured = output_of(make, &shell(script)).await;
    assert_eq!((captured.code, &captured.stdout[..]), (Some(130), &b"2\n"[..]));
}

async fn a_variable_of_any_name_arrives_and_is_on_no_command_line(make: Make) {
    let names = ["MY-KEY", "a.b c", "1ST", "PLAIN"];
    let value = "secret 'one' $(two)\n=three";
    let mut command = Command::new("/usr/bin/perl".into(), Path::new("/"), system_env());
    command.args(["-e", r#"print "$ENV{$_}|" for @ARGV; print `ps -ww -o command= -p $$,@{[getppid]}`"#]).args(names);
    command.env.extend(names.map(|name| (name.into(), value.into())));
    // If the keeper imported this function, it would report no exit code.
    command.set("BASH_FUNC_echo%%", "() { :; }");
    let captured = output_of(make, &command).await;
    let output = String::from_utf8(captured.stdout).unwrap();
    let command_lines = output.strip_prefix(&format!("{value}|").repeat(names.len())).expect(&output);
    assert!(command_lines.contains("pi-deputy-keeper") && !command_lines.contains("secret"), "{command_lines}");
    assert_eq!(captured.code, Some(0));
}

async fn ending_asks_first(make: Make) {
    let (mut tree, mut pipes) = spawn(make, &shell("trap 'exit 42' TERM; echo ready; sleep 300 & wait"));
    next_line(&mut pipes.stdout).await;
    tree.end().await;
    assert_eq!(tree.exited().await, Some(42));
}

async fn no_descendant_survives_an_order_our_death_or_the_programs_exit(make: Make) {
    let mut kinds = vec![format!("{} &", stubborn("")), format!("(env -i {} &)", stubborn(""))];
    // macOS may hide the environment of its own Perl, and then a daemon is out of reach.
    if cfg!(target_os = "linux") {
        kinds.extend([format!("{} &", stubborn("setsid")), format!("({} &)", stubborn("setsid; fork and exit"))]);
    }
    let command = shell(&format!("{}\nread -r line", kinds.join("\n")));
    let ends = ["order", "death", "exit"].map(async |ending| {
        let (mut tree, mut pipes) = spawn(make, &command);
        let mut pids = Vec::new();
        for _ in &kinds {
            pids.push(next_line(&mut pipes.stdout).await);
        }
        assert!(pids.iter().all(|pid| is_alive(pid)));
        match ending {
            "order" => tree.end().await,
            // All that our death does is to close the socket.
            "death" => drop(tree),
            _ => {
                drop(pipes.stdin);
                tree.gone().await;
            }
        }
        let closed = tokio::time::timeout(PATIENCE, pipes.stdout.read_to_end(&mut Vec::new())).await;
        assert!(closed.is_ok(), "one of {pids:?} survived the {ending}");
    });
    futures_util::future::join_all(ends).await;
}

async fn a_stubborn_child_without_an_environment_is_remembered_when_its_parent_ends(make: Make) {
    let (mut tree, mut pipes) = spawn(make, &shell(&format!("env -i {} & wait", stubborn("setsid"))));
    let pid = next_line(&mut pipes.stdout).await;
    assert!(is_alive(&pid));
    tree.end().await;
    assert!(!is_alive(&pid));
}

async fn another_tree_is_left_alone(make: Make) {
    let (mut other, mut pipes) = spawn(make, &shell("echo $$; exec sleep 300"));
    let pid = next_line(&mut pipes.stdout).await;
    output_of(make, &shell("sleep 300 &")).await;
    assert!(is_alive(&pid));
    other.end().await;
}

async fn an_order_that_comes_before_the_start_is_not_lost(make: Make) {
    for _ in 0..25 {
        let (mut tree, _pipes) = spawn(make, &shell("sleep 300"));
        tree.end().await;
        assert!(tree.exited().await.is_some_and(|code| code > 128));
    }
}

async fn in_a_terminal_a_background_job_lives_until_the_end(make: Make) {
    let (mut tree, mut pipes) = spawn(make, &Command { like_a_terminal: true, ..shell("sleep 300 & echo $! >&2") });
    let pid = next_line(&mut pipes.stdout).await;
    assert_eq!(tree.exited().await, Some(0));
    assert!(tokio::time::timeout(Duration::from_millis(500), tree.gone()).await.is_err());
    assert!(is_alive(&pid));
    tree.end().await;
    assert!(!is_alive(&pid));
}

async fn a_search_for_the_command_does_not_find_its_keeper(make: Make) {
    let listed = output_of(make, &shell("ps -ww -o command= -p $PPID")).await.stdout;
    let expected = format!("{} -c eval \"$PI_DEPUTY_KEEPER\" pi-deputy-keeper\n", make().shell);
    assert_eq!(String::from_utf8_lossy(&listed), expected);
}

async fn killing_the_keeper_does_not_hang_us(make: Make) {
    assert_eq!(output_of(make, &shell("kill -KILL $PPID; sleep 300")).await.code, None);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn on_linux_no_daemon_can_hide_with_or_without_the_kernels_list_of_children() {
    let without_list = || {
        let strategy = strategy::linux();
        Strategy { script: strategy.script.replace("/children", "/absent"), ..strategy }
    };
    let with_slow_rounds = || {
        let strategy = strategy::linux();
        let script = strategy.script.replace("find_processes() {", "find_processes() { sleep 0.3");
        Strategy { script, ..strategy }
    };
    for make in [strategy::linux, without_list, with_slow_rounds] {
        let daemon = shell(&format!("(env -i {} &); sleep 300", stubborn("setsid; fork and exit")));
        let (mut tree, mut pipes) = spawn(make, &daemon);
        let pid = next_line(&mut pipes.stdout).await;
        assert!(is_alive(&pid));
        tree.end().await;
        assert!(!is_alive(&pid));
    }
}

#[tokio::test]
async fn capture_is_bounded_in_size_and_time() {
    let endless = capture(&shell("yes"), 1000, PATIENCE).await;
    assert_eq!(endless.err().unwrap().kind(), io::ErrorKind::FileTooLarge);
    let silent = capture(&shell("sleep 300"), 1000, Duration::from_millis(50)).await;
    assert_eq!(silent.err().unwrap().kind(), io::ErrorKind::TimedOut);
}

#[test]
fn a_relative_path_entry_is_never_searched() {
    let relative = "../".repeat(std::env::current_dir().unwrap().components().count()) + "bin";
    assert!(Path::new(&relative).join("sh").exists());
    assert_eq!(find_program("sh", &Env::from([("PATH".into(), relative)])), None);
    assert!(find_program("sh", &system_env()).is_some());
}

async fn a_stopped_hosts_trees_pause_and_its_other_children_do_not(make: Make) {
    let host = r#"echo $$; sleep 300 & echo $!
        WORK='sleep 300 & echo $!; wait' sh -c 'eval "$WORK"' pi-deputy-keeper & wait"#;
    let (mut tree, mut pipes) = spawn(make, &shell(host));
    let (host, other) = (next_line(&mut pipes.stdout).await, next_line(&mut pipes.stdout).await);
    let worker = next_line(&mut pipes.stdout).await;
    let _watcher = Watcher::start(make().suspension_script, host.parse().unwrap()).unwrap();
    for (signal, is_stopped) in [("STOP", true), ("CONT", false)] {
        output_of(make, &shell(&format!("kill -{signal} {host}"))).await;
        let following = async {
            while (state(&worker) == Some(b'T')) != is_stopped {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(PATIENCE, following).await.expect(signal);
        assert_ne!(state(&other), Some(b'T'));
    }
    tree.end().await;
}

#[tokio::test]
async fn a_program_gets_sigpipe_and_one_that_cannot_start_is_an_error() {
    let limit = std::time::Duration::from_secs(30);
    let piped = crate::supervisor::capture(&shell("kill -PIPE $$; echo ignored"), 100, limit).await.unwrap();
    assert_eq!(piped.code, Some(141));
    for (value, kind) in [
        ("x".repeat(4_000_000), std::io::ErrorKind::ArgumentListTooLong),
        ("a\0b".into(), std::io::ErrorKind::InvalidInput),
    ] {
        let mut command = shell(":");
        command.set("VALUE", value);
        assert_eq!(Tree::spawn(&command).err().map(|error| error.kind()), Some(kind));
    }
}

#[tokio::test]
async fn only_a_command_that_gives_way_has_a_lower_priority() {
    let own = rustix::process::getpriority_process(None).unwrap();
    for (gives_way, expected) in [(false, own..=own), (true, 5..=own.max(5))] {
        let command = Command { gives_way, ..shell("ps -o nice= -p $$") };
        let said = output_of(crate::supervisor::strategy::native, &command).await.stdout;
        let niceness = String::from_utf8_lossy(&said).trim().parse().unwrap();
        assert!(expected.contains(&niceness), "{niceness} is not in {expected:?}");
    }
}
