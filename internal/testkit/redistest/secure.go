package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const secureConfig = baseConfig + `tls-cert-file cert.pem
tls-key-file key.pem
tls-ca-cert-file cert.pem
tls-auth-clients no
user default off
user %s on >%s %s
`

// StartSecure starts a server that speaks only TLS, and returns the options
// that reach it as its only user. That user may do what the ACL rules say,
// such as "~rl:*" and "+evalsha", and nothing else.
func StartSecure(t TB, aclRules ...string) *redis.Options {
	t.Helper()
	cert, key := selfSigned(t)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	opts := &redis.Options{
		Username:  "limiter",
		Password:  rand.Text(),
		TLSConfig: &tls.Config{RootCAs: roots, ServerName: loopback},
	}
	opts.Addr = start(t, 1, config{
		text:  fmt.Sprintf(secureConfig, opts.Username, opts.Password, strings.Join(aclRules, " ")),
		files: files{"cert.pem": cert, "key.pem": key},
		tls:   opts.TLSConfig,
	})[0].Addr
	return opts
}

// selfSigned returns a certificate for the loopback address and its key, as PEM.
func selfSigned(t TB) (cert, key []byte) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, "making a key", err)
	key, err = x509.MarshalPKCS8PrivateKey(private)
	must(t, "encoding a key", err)

	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "redistest"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
	}
	cert, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	must(t, "making a certificate", err)

	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}
