# Stops the processes of all the host's trees while the host is stopped, as by Ctrl-Z, and continues them with it.
# It shares the host's process group, so the terminal's signals wake it at once. Any other stop shows within a second.
# The system's script, which comes before this one, defines:
#   state_of PID    sets state to the letter that ps shows, or to nothing if the process is gone.
#   list_processes  prints each process as pid:parent:group:state.
#   is_keeper PID
# $1: the host's id.
host=$1 paused= delay=1 over=
trap 'delay=0.05' TSTP TTIN TTOU CONT
trap : INT QUIT HUP
trap over=1 TERM

# The keepers go on, so that they can still end their trees if the host is killed meanwhile.
pause_trees() {
  table=$(list_processes) ours=' ' grew=1
  while [ -n "$grew" ]; do
    grew=
    for row in $table; do
      pid=${row%%:*} rest=${row#*:}
      parent=${rest%%:*} rest=${rest#*:}
      case $ours in
        *" $pid "*) continue ;;
        *" $parent "* | *" ${rest%:*} "*) ;;
        *) [ "$parent" = "$host" ] && is_keeper "$pid" || continue ;;
      esac
      ours="$ours$pid " grew=1
      case $row in *:[TtZ]*) continue ;; esac
      # It may have started another in the meantime, so the next look comes soon.
      is_keeper "$pid" || { kill -STOP "$pid" && paused="$paused $pid" delay=0.05; }
    done
  done
}

resume_trees() {
  for pid in $paused; do kill -CONT "$pid"; done
  paused=
}

while state_of "$host"; [ -z "$over" ] && [ -n "${state#Z}" ]; do
  if [ "$state" = T ]; then pause_trees; else resume_trees; fi
  seconds=$delay delay=1
  (trap '' TSTP TTIN TTOU; exec sleep "$seconds") &
  wait $! || { kill -KILL $!; wait $!; }
done
resume_trees
