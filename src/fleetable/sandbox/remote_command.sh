# Runs one command on a remote machine, between taking changed files in and packing changed files up.
# The caller sets $sync, $workdir, $seconds, $limit and $folders (quoted for eval). The arguments are the command.

list() {
  eval "find $folders" '-mindepth 1 -type f,d,l -printf "%C@,%i,%s %p\0"' 2>/dev/null | LC_ALL=C sort -z
}
paths() {
  LC_ALL=C comm -z "$1" before after | cut -z -d ' ' -f 2- | LC_ALL=C sort -z
}

cd "$sync" || exit
if [ -e remove ]; then
  xargs -0 rm -rf -- <remove && rm remove || exit
fi
eval "mkdir -p $folders" || exit
if [ -e request.tar ]; then
  tar -xpf request.tar -C / --no-same-owner && rm request.tar || exit
  list >before
fi
touch before stdin

# `timeout` leads a process group, so what the command left running ends with it.
# The second `timeout` is for a process that left the group and still holds the pipe.
{
  (cd "$workdir" && exec timeout -s KILL "$seconds" "$@") <stdin 2>&1 &
  wait $!
  echo $? >status
  kill -9 -$!
} 2>/dev/null | timeout "$((${seconds%.*} + 2))" cat | head -c "$limit" >output

list >after
paths -23 >outdated || exit
paths -13 >changed || exit
tar -cPf reply.tar --format=posix --no-recursion --hard-dereference --ignore-failed-read \
  status output outdated --null -T changed
[ $? -le 1 ] && mv after before && rm stdin && wc -c <reply.tar
