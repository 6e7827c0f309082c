state_of() {
  state=
  read -r line <"/proc/$1/stat" && line=${line##*) } && state=${line%% *}
}

list_processes() {
  for file in /proc/[0-9]*/stat; do
    read -r line <"$file" || continue
    set -f
    set -- ${line%% *} ${line##*) }
    set +f
    echo "$1:$3:$4:$2"
  done
}

# The shell drops the zero bytes between the arguments.
is_keeper() {
  line=
  read -r line <"/proc/$1/cmdline"
  case $line in *'"pi-deputy-keeper') ;; *) false ;; esac
}
