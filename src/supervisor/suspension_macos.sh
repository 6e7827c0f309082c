state_of() { state=$(ps -o stat= -p "$1" | cut -c1); }

list_processes() { ps -A -o pid= -o ppid= -o pgid= -o stat= | awk '{ print $1 ":" $2 ":" $3 ":" $4 }'; }

is_keeper() { ps -ww -o command= -p "$1" | grep -q '" pi-deputy-keeper$'; }
