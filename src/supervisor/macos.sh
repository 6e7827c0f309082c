# A process is ours if its environment has keeper_mark, if its parent is ours, or if it shares a group with one of ours.
# The keeper leads a session, so such a group holds nothing else. The notes are those groups, which outlive a parent.
export "$keeper_mark=1"

find_processes() {
  # The grace counts rounds, which a busy machine makes slow. So it also ends by the clock, before the host gives up.
  keeper_now=$(command -p date +%s)
  [ -n "$keeper_notes" ] || keeper_began=$keeper_now
  [ $((keeper_now - keeper_began)) -ge 3 ] && keeper_ticks=0
  keeper_all=$(
    export LC_ALL=C
    command -p ps $keeper_listing -o pid= -o ppid= -o pgid= -o stat= -o command= |
      command -p awk -v mark=" $keeper_mark=1" -v groups="$$ $keeper_notes" '
        $1 ~ /^[0-9]+$/ && $1 > 1 && $3 > 1 && $4 !~ /^Z/ {
          pid[++count] = $1; parent[count] = $2; group[count] = $3; marked[count] = index($0, mark)
        }
        END {
          for (i = split(groups, known); i > 0; i--) our_group[known[i]] = 1
          do {
            grew = 0
            for (i = 1; i <= count; i++) {
              if (pid[i] in ours || !(marked[i] || parent[i] in ours || group[i] in our_group)) continue
              ours[pid[i]] = our_group[group[i]] = grew = 1
              print pid[i] ":" group[i]
            }
          } while (grew)
        }'
  )
  keeper_found= keeper_notes=
  for keeper_entry in $keeper_all; do
    keeper_pid=${keeper_entry%:*}
    [ "$keeper_pid" = $$ ] || [ "$keeper_pid" = "$keeper_watcher" ] && continue
    keeper_notes="$keeper_notes ${keeper_entry#*:}"
    # This drops ps and awk themselves.
    has_exited "$keeper_pid" || keeper_found="$keeper_found $keeper_pid"
  done
  [ -n "$keeper_found" ]
}

own_pid() { keeper_watcher=$(exec /bin/sh -c 'echo $PPID'); }

has_exited() { ! kill -0 "$1"; }
