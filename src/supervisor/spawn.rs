//! Starts a program on Unix, after a step of our own in the new process.
//!
//! With such a step the standard library forks. On Linux that copies the map of all pi's memory, and pi's own thread
//! stands still meanwhile, for longer the larger pi has grown. So there the new process borrows the memory until its exec.

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::process::Command;

use rustix::process::Pid;

/// What the program gets as its descriptors 0 to 3.
pub type Descriptors = [OwnedFd; 4];

/// `command` has the program's absolute path, its arguments, its folder and its whole environment.
///
/// # Safety
/// `prepare` runs in the new process. It may make only raw system calls, and must not allocate or panic.
pub unsafe fn spawn(
    command: Command,
    descriptors: Descriptors,
    prepare: impl Fn() -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<Pid> {
    // Above their targets, so that none is overwritten before its turn.
    let above = |descriptor: &OwnedFd| rustix::io::fcntl_dupfd_cloexec(descriptor, descriptors.len() as RawFd);
    let sources = descriptors.iter().map(above).collect::<Result<Vec<_>, _>>()?;
    let prepare = move || {
        for (target, source) in (0..).zip(&sources) {
            // SAFETY: the target is only overwritten, and never closed.
            let mut target = std::mem::ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(target) });
            rustix::io::dup2(source.as_fd(), &mut target)?;
        }
        prepare()
    };
    // SAFETY: this adds only raw system calls to the caller's.
    unsafe { start(command, prepare) }
}

#[cfg(not(target_os = "linux"))]
unsafe fn start(mut command: Command, prepare: impl Fn() -> io::Result<()> + Send + Sync + 'static) -> io::Result<Pid> {
    // SAFETY: the caller vouches for `prepare`.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, prepare) };
    command.spawn().map(|child| Pid::from_child(&child))
}

#[cfg(target_os = "linux")]
use linux::start;

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::{CString, OsStr, c_char, c_int, c_void};
    use std::os::unix::ffi::OsStrExt;
    use std::process::Command;
    use std::{io, mem, ptr};

    use rustix::process::{Pid, WaitOptions};

    const STACK_BYTES: usize = 64 * 1024;
    const CANNOT_RUN: c_int = 127;

    /// All that the new process needs, made beforehand because it must not allocate.
    struct Launch<'a> {
        args: Vec<*const c_char>,
        env: Vec<*const c_char>,
        cwd: CString,
        signal_mask: libc::sigset_t,
        prepare: &'a dyn Fn() -> io::Result<()>,
        /// Set by the new process if it gets no further. Under qemu-user, which shares no memory, only its exit tells.
        failure: Option<c_int>,
    }

    pub unsafe fn start(command: Command, prepare: impl Fn() -> io::Result<()>) -> io::Result<Pid> {
        let joined = |parts: &[&OsStr]| CString::new(parts.join(OsStr::new("=")).as_bytes());
        let args = [command.get_program()].into_iter().chain(command.get_args()).map(|arg| joined(&[arg]));
        let env = command.get_envs().filter_map(|(name, value)| Some(joined(&[name, value?])));
        let (args, env) = (args.collect::<Result<Vec<_>, _>>()?, env.collect::<Result<Vec<_>, _>>()?);
        let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        let mut launch = Launch {
            args: pointers(&args),
            env: pointers(&env),
            cwd: joined(&[command.get_current_dir().unwrap_or(".".as_ref()).as_os_str()])?,
            // SAFETY: a set of signals is plain bits.
            signal_mask: unsafe { mem::zeroed() },
            prepare: &prepare,
            failure: None,
        };
        // This type has the alignment that a stack needs.
        let mut stack = vec![0_u128; STACK_BYTES / size_of::<u128>()];
        // SAFETY: this thread waits until the new process has left the memory, so `launch` and `stack` are its alone.
        // With all signals blocked, none of Node's handlers can run there.
        let started = unsafe {
            let mut all = mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut launch.signal_mask);
            let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
            let pid = libc::clone(in_new_process, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut launch).cast());
            let started = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
            libc::pthread_sigmask(libc::SIG_SETMASK, &launch.signal_mask, ptr::null_mut());
            started
        };
        let pid = started?;
        let Some(failure) = launch.failure else { return Ok(pid) };
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()));
        Err(io::Error::from_raw_os_error(failure))
    }

    extern "C" fn in_new_process(launch: *mut c_void) -> c_int {
        // SAFETY: see `start`. The process has its own descriptors, folder and signal handlers.
        unsafe {
            let launch = &mut *launch.cast::<Launch>();
            for signal in 1..=libc::SIGRTMAX() {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut action);
                // Node ignores SIGPIPE, which other programs rely on.
                if ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) || signal == libc::SIGPIPE {
                    libc::signal(signal, libc::SIG_DFL);
                }
            }
            let prepared = (launch.prepare)();
            if prepared.is_ok() && libc::chdir(launch.cwd.as_ptr()) == 0 {
                libc::pthread_sigmask(libc::SIG_SETMASK, &launch.signal_mask, ptr::null_mut());
                libc::execve(launch.args[0], launch.args.as_ptr(), launch.env.as_ptr());
            }
            launch.failure = prepared.err().unwrap_or_else(io::Error::last_os_error).raw_os_error();
            libc::_exit(CANNOT_RUN)
        }
    }
}
