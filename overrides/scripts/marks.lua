-- Lists the marks in KEYS[1] that haven't ended, oldest first.

return call('ZRANGEBYSCORE', key, integer(math.floor(microseconds() / 1000) + 1), '+inf')
