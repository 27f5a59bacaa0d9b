#!/bin/sh -e
# Runs its arguments beside nginx, gunicorn and PostgreSQL under load, in the current folder. Those have
# a PID namespace to themselves, and share a new network namespace with their customers.
here=$(dirname "$0")
case $SHOP_STAGE in
"")
    SHOP_STAGE=outside exec unshare -npf --kill-child "$0" "$@" ;;
outside)
    ip link set lo up
    ip address add 192.0.2.7 dev lo
    rm -f open
    /usr/bin/python3 "$here/outside.py" 2>/dev/null &
    SHOP_STAGE=inside unshare -pf --mount-proc "$0" "$@"
    exit ;;
esac

PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):/usr/sbin:$PATH
as_nobody="setpriv --reuid nobody --regid nogroup --clear-groups"
sql="psql -h 127.0.0.1 -U nobody -d postgres -qc"
chmod 777 .
rm -rf data
$as_nobody initdb --no-sync -A trust -D data >/dev/null
$as_nobody postgres -D data -F -h 127.0.0.1 -k "" -c max_parallel_workers_per_gather=0 2>/dev/null &
until $sql "" 2>/dev/null; do sleep 0.1; done
$sql "CREATE TABLE stock AS SELECT 1000000 AS count"
$sql "CREATE TABLE products AS SELECT md5(n::text) AS name FROM generate_series(1, 300000) n"
$sql "VACUUM ANALYZE"

PYTHONDONTWRITEBYTECODE=1 gunicorn --log-level error -w 10 -b 127.0.0.1:8000 --pythonpath "$here" shop:app &
cat >nginx.conf <<END
daemon off; user root; pid pid; events {}
http {
    access_log off; keepalive_requests 1000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server { listen 127.0.0.1:80; location / { proxy_pass http://127.0.0.1:8000; } }
}
END
nginx -e nginx.log -p "$PWD" -c nginx.conf &
until [ "$($sql "COPY (SELECT count(*) FROM pg_stat_activity WHERE client_port > 0) TO STDOUT")" = 11 ]; do
    /usr/bin/python3 -c 'import urllib.request as it; it.urlopen("http://127.0.0.1/health")' 2>/dev/null && touch open
done
exec "$@"
