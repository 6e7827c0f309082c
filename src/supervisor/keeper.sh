# Runs a program and ends all that it starts. The strategy's script, which comes before this one, defines:
#   find_processes  sets keeper_found to what is left, without this shell and the watcher, and fails if nothing is.
#                   It may keep notes in keeper_notes from one round of a sweep to the next.
#   own_pid         sets keeper_watcher to the id of the subshell that calls it.
#   has_exited PID
# $1: a tick in seconds. $2: the grace in ticks. $3: "linger" to let background jobs outlive the program.
# The rest: the program.
# Descriptor 3 is a socket to the host. The exit code goes out on it; its end of file is the order to end.
# Variables carry a prefix because assigning to an inherited one would change the program's environment.
keeper_tick=$1 keeper_grace=$2 keeper_mode=$3 keeper_watcher= keeper_notes= keeper_over=
shift 3
trap : TERM INT HUP PIPE
exec 4>&2 2>/dev/null

pause() { command -p sleep "$keeper_tick"; }

# Each process gets one SIGTERM as it is found. After the grace, SIGKILL repeats until none that we may signal is left.
sweep() {
  keeper_ticks=$keeper_grace keeper_asked=' ' keeper_notes=
  while find_processes; do
    keeper_reached=
    for keeper_pid in $keeper_found; do
      keeper_signal=TERM
      case $keeper_asked in
        *" $keeper_pid "*) keeper_signal=0 ;;
        *) keeper_asked="$keeper_asked$keeper_pid " ;;
      esac
      [ $keeper_ticks -gt 0 ] || keeper_signal=KILL
      { kill -$keeper_signal "$keeper_pid" || has_exited "$keeper_pid"; } && keeper_reached=1
    done
    [ -n "$keeper_reached" ] || return
    keeper_ticks=$((keeper_ticks - 1))
    pause
  done
}

# The watcher sweeps again and again, because the order can come before the program has started.
# SIGUSR2 kills it while it waits. Later it first finishes its sweep, whose notes may be the only trace of an orphan.
(
  trap '' TERM INT HUP
  read -r keeper_order <&3
  trap keeper_over=1 USR2
  own_pid
  while sweep; [ -z "$keeper_over" ] && kill -0 $$; do pause; done
) >/dev/null 4>&- &
keeper_watcher=$!

# In the foreground: a background job would get no stdin, and SIGINT ignored.
(exec "$@" 2>&4 3>&- 4>&-)
keeper_code=$?
exec </dev/null >/dev/null 4>&-
kill -USR2 "$keeper_watcher"
echo $keeper_code >&3
wait "$keeper_watcher"
keeper_watcher=

# Reading in a subshell leaves this shell free to reap.
[ "$keeper_mode" = linger ] && find_processes && (trap '' TERM INT HUP; read -r keeper_order <&3)
sweep
