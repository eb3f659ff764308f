#!/bin/bash
# What test_systemd.py has a guest do. Each step leaves what it saw in files.
set -euxo pipefail

server=braid-server.service
url=gsiftp://localhost

alice() { setpriv --reuid=alice --regid=alice --init-groups env HOME=/home/alice "$@"; }
show() { systemctl show "$@"; }
value() { show $server --value -p "$1"; }
is() { [ "$(value "$1")" = "$2" ]; }
await() {
	for _ in {1..600}; do
		! "$@" || return 0
		sleep 0.5
	done
	return 1
}
try() {
	"${@:2}" >"$1" 2>&1 || echo "exit $?" >>"$1"
}

try verified systemd-analyze verify --man=no braid-server.socket $server braid-{net,share}.service
show $server >before
show braid-server.socket >socket
show braid-net.service >net

# The very first connection starts the server. Only its shim's echo can keep the client in RCP.
ip netns add client
ip -batch - <<<"link add near type veth peer name far netns client
	address add 10.0.0.1/24 dev near
	link set near up"
ip -n client -batch - <<<"address add 10.0.0.2/24 dev far
	link set far gso_max_segs 1 up"
tc qdisc add dev near root netem delay 200ms
ip netns exec client braid-net router far --rate 5mbit
ip netns exec client runuser -u alice -- \
	braid cp --json -p 1 --congestion rcp /srv/source gsiftp://10.0.0.1/~/first >events
show $server >activated
cat "/proc/$(value MainPID)/status" >process
tc qdisc replace dev near root afcd
tc qdisc show dev near >queue

groupadd --users alice project
install -d -m 2775 -g project /data
install -d -m 1777 /etc/open
systemctl start braid-share.service
alice braid cp -r --job-weight 2 /srv/small $url/~/ 2>weighed
alice braid cp -r --protocol gridftp /srv/small $url/tmp/
alice braid cp -r /srv/small/d0 $url/data/
for copy in /home/alice/small /tmp/small; do diff -r /srv/small $copy; done
diff -r /srv/small/d0 /data/d0
stat -c '%n %U %G' /home/alice/small /tmp/small /data/d0 >owners
try read-only alice braid mkdir $url/etc/open/new

echo 'restrict_paths RW~' >>/etc/gridftp.d/site
systemctl reload $server
try reloaded alice braid stat $url/data
echo 'nonsense 1' >/etc/gridftp.d/site
try bad-reload systemctl reload $server
# This is how logrotate signals it, without the check.
sh -c "$(sed '1,/postrotate/d; /endscript/,$d' /etc/logrotate.d/braid-server)"
try kept alice braid stat $url/data
show $server >after-reloads
rm /etc/gridftp.d/site

dpkg --install /packages/braid-server_*.deb
show $server >upgraded
show braid-server.socket >socket-upgraded

# The second half is sent only once the stop is under way.
is_listed() { braid-server -C /etc/gridftp.d --transfers | grep /home/alice/drained >transfers; }
{
	cat /srv/source
	await test -e /run/go
	cat /srv/source
} | alice braid cp - $url/~/drained &
await is_listed
systemctl stop --no-block braid-server.socket $server
await is SubState stop-sigterm
show $server >draining
touch /run/go
wait $!
await is ActiveState inactive
show $server >stopped
cp /home/alice/drained .

# Without the socket, with a jail, and with a watchdog that is quick to bite.
install -d /srv/jail
echo inside >/srv/jail/file
printf 'port 443\nmptcp 1\nchroot_path /srv/jail\n' >/etc/gridftp.conf
mkdir /etc/systemd/system/$server.d
printf '[Service]\nWatchdogSec=10\n' >/etc/systemd/system/$server.d/quick.conf
systemctl daemon-reload
systemctl start $server
alice braid cp --mptcp $url:443/file - >jailed
fed=$(value WatchdogTimestampMonotonic)
is_fed() { ! is WatchdogTimestampMonotonic "$fed"; }
await is_fed
show $server >fed
kill -STOP "$(value MainPID)"
await is NRestarts 1
await is ActiveState active
show $server >restarted
alice braid cp $url:443/file - >jailed-again

systemctl stop braid-net.service
braid-net status --json >unloaded
