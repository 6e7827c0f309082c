# Runs a program and ends all that it starts. This shell is a subreaper, so every orphan below it becomes its child.
# $1: grace in 20 ms ticks. $2: "linger" to let background jobs outlive the program. The rest: the program.
# Descriptor 3 is a socket to the host. The exit code goes out on it; its end of file is the order to end.
# Variables carry a prefix because assigning to an inherited one would change the program's environment.
keeper_grace=$1 keeper_mode=$2 keeper_watcher=
shift 2
trap : TERM INT HUP PIPE
exec 4>&2 2>/dev/null

pause() { command -p sleep 0.02; }

# Sets keeper_children to every child but the watcher, and fails if there is none.
find_children() {
  keeper_all= keeper_children=
  if [ -e /proc/$$/task/$$/children ]; then
    read -r keeper_all </proc/$$/task/$$/children
  else # A kernel without CONFIG_PROC_CHILDREN.
    for keeper_file in /proc/[0-9]*/stat; do
      read -r keeper_stat <"$keeper_file" || continue
      keeper_fields=${keeper_stat##*) ? }
      [ "${keeper_fields%% *}" = $$ ] && keeper_all="$keeper_all ${keeper_stat%% *}"
    done
  fi
  for keeper_pid in $keeper_all; do
    [ "$keeper_pid" = "$keeper_watcher" ] || keeper_children="$keeper_children $keeper_pid"
  done
  [ -n "$keeper_children" ]
}

# Each child gets one SIGTERM as it surfaces. After the grace, SIGKILL repeats until none that we may signal is left.
sweep() {
  keeper_ticks=$keeper_grace keeper_asked=' '
  while find_children; do
    keeper_reached=
    for keeper_pid in $keeper_children; do
      keeper_signal=TERM
      case $keeper_asked in
        *" $keeper_pid "*) keeper_signal=0 ;;
        *) keeper_asked="$keeper_asked$keeper_pid " ;;
      esac
      [ $keeper_ticks -gt 0 ] || keeper_signal=KILL
      { kill -$keeper_signal "$keeper_pid" || [ ! -e "/proc/$keeper_pid" ]; } && keeper_reached=1
    done
    [ -n "$keeper_reached" ] || return
    keeper_ticks=$((keeper_ticks - 1))
    pause
  done
}

# The watcher sweeps again and again, because the order can come before the program has started.
(
  trap '' TERM INT HUP
  read -r keeper_watcher keeper_stat </proc/self/stat
  read -r keeper_order <&3
  while kill -0 $$; do sweep; pause; done
) >/dev/null 4>&- &
keeper_watcher=$!

# In the foreground: a background job would get no stdin, and SIGINT ignored.
(exec "$@" 2>&4 3>&- 4>&-)
keeper_code=$?
exec </dev/null >/dev/null 4>&-
kill -KILL "$keeper_watcher"
wait "$keeper_watcher"
keeper_watcher=
echo $keeper_code >&3

# Reading in a subshell leaves this shell free to reap.
[ "$keeper_mode" = linger ] && find_children && (trap '' TERM INT HUP; read -r keeper_order <&3)
sweep
