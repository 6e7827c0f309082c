# The keeper is a subreaper, so every orphan below it becomes its child. Ending its children in rounds ends all.
find_processes() {
  keeper_all= keeper_found=
  # The grace counts rounds, which a busy machine makes slow. So it also ends by the clock, before the host gives up.
  read -r keeper_now keeper_stat </proc/uptime && keeper_now=${keeper_now%.*} keeper_notes=${keeper_notes:-$keeper_now} &&
    [ $((keeper_now - keeper_notes)) -ge 3 ] && keeper_ticks=0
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
    [ "$keeper_pid" = "$keeper_watcher" ] || keeper_found="$keeper_found $keeper_pid"
  done
  [ -n "$keeper_found" ]
}

own_pid() { read -r keeper_watcher keeper_stat </proc/self/stat; }

has_exited() { [ ! -e "/proc/$1" ]; }
