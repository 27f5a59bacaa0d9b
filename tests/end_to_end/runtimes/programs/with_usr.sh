# Usage: unshare -m sh with_usr.sh FOLDER PROGRAM [ARGUMENT...]
#
# Runs a program of another system, with that system's /usr in the place of this one's.
set -e
mount --bind "$1" /usr
program=/usr/bin/$2
shift 2
exec "$program" "$@"
