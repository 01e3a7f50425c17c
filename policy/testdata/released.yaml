# A file that uses all that the first release could read. It must keep its meaning: change nothing here.
Trusted-Proxies: [10.0.0.1, "::ffff:172.16.0.0/108"]
exempt: 192.0.2.0/24
on_failure: Fail Open
limits:
  API:
    algorithm: Token Bucket
    rate: 100 per Second
    burst: 2_00
    penalty: 15 Minutes
    exempt: [monitor-key, 198.51.100.0/24, "ip:2001:db8:1::1"]
    overrides:
      gold-key: {rate: 1000/s, penalty: none}
      identity:x: {burst: 7}
      hash:9F86D081884C7D659A2FEAA0C55AD015: {rate: 0/s}
      203.0.113.50: {algorithm: fixed_window, rate: 3/h}
      raw:acme: {shadow: yes}
  login: &strict {algorithm: sliding_log, rate: 5/15M, on_failure: closed}
  reset: {<<: *strict, rate: 2/1d}
  guest: {algorithm: sliding_window, rate: 600/m}
  trial: {algorithm: fixed_window, rate: 9/1w, from_first_request: on, shadow: true}
  drip: {algorithm: leaky_bucket, rate: 10/500ms, on_failure: "local: 4"}
  month: {algorithm: quota, rate: 1_000/month, zone: america/new york, reset_day: 15}
  week: {algorithm: quota, rate: 7/w, zone: us/EASTERN, overrides: {"identity:x": {zone: etc/gmt+5}}}
  slots: {algorithm: concurrency, max: 4}
  open: {algorithm: unlimited, penalty: never, shadow: perhaps}
routes:
  - {match: post /Login, use: {limit: login, key: IP}}
  - {match: "POST /users/{id}/reset", use: [{limit: reset, key: ip}, {limit: slots, key: global}]}
  - {match: "GET /files/{path...}", use: {limit: drip, key: "header: x-api-key", cost: 3}}
  - {match: "GET /page/{$}", use: {limit: month, key: header:X-Api-Key, missing: refuse}}
  - {match: /caf%C3%A9/a.%2A, use: {limit: trial, key: ip}}
  - {match: GET /health, use: []}
  - {match: Shop.example./, use: {limit: guest, key: global, cost: 2}}
  - {match: /, use: [{limit: guest, key: ip}, {limit: api, key: header:X-Api-Key, missing: ip}]}
...
