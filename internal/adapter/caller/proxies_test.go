package caller

import (
	"net/netip"
	"testing"
)

// The tests of httplimit and grpclimit cover keys and spellings.
func TestWhichClientsForward(t *testing.T) {
	const trusted, untrusted = "10.0.0.1", "192.168.0.1"
	proxies := Proxies{Trusted: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}
	for name, c := range map[string]struct {
		peer     string
		headers  HTTPHeaders
		addr     string
		forwards bool
	}{
		"a direct client":             {untrusted, nil, untrusted, false},
		"an untrusted proxy":          {untrusted, HTTPHeaders{"X-Forwarded-For": {"192.0.2.1"}}, untrusted, true},
		"with the standard header":    {untrusted, HTTPHeaders{"Forwarded": {"for=192.0.2.1"}}, untrusted, true},
		"with nginx's header":         {untrusted, HTTPHeaders{"X-Real-Ip": {"192.0.2.1"}}, untrusted, true},
		"a trusted proxy":             {trusted, HTTPHeaders{"X-Forwarded-For": {untrusted}, "X-Real-Ip": {untrusted}}, untrusted, false},
		"its own request":             {trusted, nil, trusted, false},
		"its header is one not read":  {trusted, HTTPHeaders{"X-Real-Ip": {"192.0.2.1"}}, trusted, true},
		"it reports no address":       {trusted, HTTPHeaders{"X-Forwarded-For": {"unknown"}}, trusted, true},
		"an untrusted one before it":  {trusted, HTTPHeaders{"X-Forwarded-For": {"192.0.2.1, " + untrusted}}, untrusted, true},
		"the same on two lines":       {trusted, HTTPHeaders{"X-Forwarded-For": {"192.0.2.1", untrusted}}, untrusted, true},
		"a client in a trusted range": {trusted, HTTPHeaders{"X-Forwarded-For": {"10.0.0.2"}}, "10.0.0.2", false},
	} {
		got := proxies.Client(Caller{Context: t.Context(), Peer: ParseAddr(c.peer), Headers: c.headers})
		if got.Addr.String() != c.addr || got.Forwards != c.forwards {
			t.Errorf("%s: got %+v, want %s and Forwards %t", name, got, c.addr, c.forwards)
		}
	}
}
