# Only these may ask `redislimit serve` for a decision, or name a client's address.
trusted_proxies: [127.0.0.1/32]

# Where the gateway puts the user and plan that it has verified. Both
# configurations replace what a client sends under these two names, and no others.
identity: {header: X-Limit-Identity, plan_header: X-Limit-Plan}

# While Redis is down, each of 2 replicas allows its half of every limit.
on_failure: local:2

limits:
  api:     {algorithm: token_bucket, rate: 100/s, burst: 200}
  login:   {algorithm: sliding_log, rate: 5/15m, penalty: 1h}
  guest:   {algorithm: sliding_window, rate: 600/m, precision: 1s}
  exports: {algorithm: quota, rate: 10/day}

plans:
  pro:
    exports: {rate: 500/day}

routes:
  - match: GET /health
    use: []
  - match: POST /login
    use: [{limit: login, key: ip}]
  - match: POST /exports
    use: [{limit: exports, key: identity}]
  # Anyone can make an API key up, so the limit by address stays beside it.
  - match: /
    use: [{limit: guest, key: ip}, {limit: api, key: "header:X-Api-Key"}]

# The end marker: a reload that finds it missing knows the file is half-written.
...
