# A notebook with a CLI-Anything harness's shape: global flags, a subcommand, arguments.
book=notes.txt
while :; do
	case $1 in
	--book=*) book=${1#--book=} ;;
	--json) ;;
	*) break ;;
	esac
	shift
done
subcommand=$1
shift
case $subcommand in
add) printf '%s\n' "$*" >>"$book" && printf 'added to %s\n' "$book" ;;
show) exec cat -- "$book" ;;
echo) printf '[%s]\n' "$@" ;;
wait) # adds a line, then stays until the named file appears
	printf 'waiting for %s\n' "$1" >>"$book"
	until [ -e "$1" ]; do sleep 0.02; done
	;;
fail) printf '%s\n' "$2" >&2 && exit "$1" ;;
erase) rm -f -- "$book" ;;
*) printf 'no such command: %s\n' "$subcommand" >&2 && exit 2 ;;
esac
