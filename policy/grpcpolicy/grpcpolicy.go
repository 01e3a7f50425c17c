// Package grpcpolicy limits gRPC methods by a rules file. It is apart from package
// policy so that HTTP services don't import gRPC.
//
// A call meets the route that it would meet at a gateway: that of a POST to its
// full method name, with its :authority as the host and its metadata as headers.
//
//	routes:
//	  - match: /shop.Orders/Create
//	    use: [{limit: orders, key: identity}]
//	  - match: /shop.Orders/
//	    use: [{limit: api, key: "header:x-api-key"}]
//	  - match: /grpc.health.v1.Health/
//	    use: []
package grpcpolicy

import (
	"context"
	"net/http"
	"net/url"

	"google.golang.org/grpc"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/grpclimit"
	"github.com/redislimit/redislimit/internal/adapter/caller/grpccaller"
	"github.com/redislimit/redislimit/policy"
)

// Rules is a [*policy.Rules], or a [*policy.Watcher] for rules that reload.
type Rules interface {
	Choose(context.Context, policy.Call) ([]redislimit.Request, error)
}

// Unary limits each unary call by its most specific route. A call that matches no
// route passes. Chain it after the interceptor that calls [policy.WithIdentity].
func Unary(l *redislimit.Limiter, rules Rules, opts ...grpclimit.Option) grpc.UnaryServerInterceptor {
	return grpclimit.UnaryFunc(l, Choose(rules), opts...)
}

// Stream is [Unary] for the opening of a stream.
func Stream(l *redislimit.Limiter, rules Rules, opts ...grpclimit.Option) grpc.StreamServerInterceptor {
	return grpclimit.StreamFunc(l, Choose(rules), opts...)
}

// Choose returns a function that gives what the rules charge for a call. It is the
// place to start when code has to add a limit or work out a cost from the message.
func Choose(rules Rules) grpclimit.ChooseFunc {
	if rules == nil {
		return nil // The interceptors report this.
	}
	return func(ctx context.Context, method string, _ any) ([]redislimit.Request, error) {
		from := grpccaller.FromContext(ctx)
		call := policy.Call{Method: http.MethodPost, URL: &url.URL{Path: method}, Peer: from.Peer, Header: from.Headers}
		if authority := from.Headers.Values(":authority"); len(authority) > 0 {
			call.Host = authority[0]
		}
		return rules.Choose(ctx, call)
	}
}
