package httplimit

import (
	"net/http"

	"github.com/redislimit/redislimit/internal/adapter/caller"
)

// A KeyFunc says whom a request is counted against. An empty key, or an error
// that wraps [ErrNoKey], gets the client a 400. Any other error is taken for
// the server's own, and its text is never shown.
type KeyFunc func(*http.Request) (string, error)

// ErrNoKey means that a request lacks what its key is made from. A [KeyFunc],
// or the choose function of [MiddlewareFunc], wraps it to reply with a 400.
var ErrNoKey = caller.ErrNoKey

// ByHeader keys a request by a hash of the named header, so that an API key
// never reaches Redis or a log. A request has no key if the header is missing,
// or is repeated with different values.
//
// Every new value is a new key with a full allowance. Use ByHeader after
// authentication, or beside a limit by address.
func ByHeader(name string) KeyFunc {
	keyOf := caller.ByHeader(name, "header")
	return func(r *http.Request) (string, error) { return keyOf(caller.HTTPHeaders(r.Header)) }
}

// HeaderKey returns the key that [ByHeader] gives a header with this value,
// whatever the header's name: the first 128 bits of its SHA-256, in hex. Space
// around the value doesn't count, and a blank value has the empty key.
func HeaderKey(value string) string { return caller.SecretKey(value) }
