set -e
cat >settings.json <<'EOF'
{
  "server": {"host": "0.0.0.0", "port": 8080, "debug": false, "timeout_ms": 30000,
             "allowed_hosts": ["example.com", "www.example.com"]},
  "database": {"url": "sqlite:///data/app%20v2.db", "timeout_ms": 5000, "pin": "0042",
               "replica": {"enabled": true, "allowed_hosts": ["replica.example.com"], "timeout_ms": 30000}}
}
EOF
rm settings.ini
