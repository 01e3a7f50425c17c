package httplimit

import (
	"context"
	"io"
	"net/http"
	"sync"
)

// releasing returns resp's body, changed to call release once the call is over.
// A permit is renewed for as long as it is held, so every way in which a call can
// end must release it.
func releasing(ctx context.Context, resp *http.Response, release func()) io.ReadCloser {
	release = sync.OnceFunc(release)
	if conn, ok := resp.Body.(io.ReadWriteCloser); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		return &upgradedBody{conn, release}
	}
	stop := context.AfterFunc(ctx, release)
	return &releasingBody{resp.Body, func() {
		stop()
		release()
	}}
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b *releasingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.release()
	}
	return n, err
}

func (b *releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

// An upgradedBody is a connection, such as a WebSocket's. It outlives its
// request's context and the end of its input, so only Close releases it.
type upgradedBody struct {
	io.ReadWriteCloser
	release func()
}

func (b *upgradedBody) Close() error {
	defer b.release()
	return b.ReadWriteCloser.Close()
}

// CloseWrite lets a ReverseProxy pass on a half-close.
func (b *upgradedBody) CloseWrite() error {
	if conn, ok := b.ReadWriteCloser.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}
