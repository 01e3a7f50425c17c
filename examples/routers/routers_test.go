package routers

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v5"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

func TestOnlyAdmittedRequestsReachTheHandler(t *testing.T) {
	gin.SetMode(gin.ReleaseMode)
	type middleware = func(http.Handler) http.Handler
	for name, route := range map[string]func(middleware, http.HandlerFunc) http.Handler{
		"chi": func(limited middleware, h http.HandlerFunc) http.Handler {
			router := Chi(limited)
			router.Get("/", h)
			return router
		},
		"echo": func(limited middleware, h http.HandlerFunc) http.Handler {
			router := Echo(limited)
			router.GET("/", echo.WrapHandler(h))
			return router
		},
		"gin": func(limited middleware, h http.HandlerFunc) http.Handler {
			router := Gin(limited)
			router.GET("/", gin.WrapH(h))
			return router
		},
	} {
		t.Run(name, func(t *testing.T) {
			limiter, err := redislimit.NewInMemory()
			if err != nil {
				t.Fatal(err)
			}
			defer limiter.Close()

			var admitted []string
			limited := httplimit.Middleware(limiter, redislimit.SlidingLog("api", 1, time.Hour), httplimit.ByIP())
			router := route(limited, func(_ http.ResponseWriter, r *http.Request) {
				d, _ := httplimit.FromContext(r.Context())
				admitted = append(admitted, d.Key)
			})
			for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
				reply := httptest.NewRecorder()
				router.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
				if reply.Code != want || reply.Header().Get("X-RateLimit-Remaining") != "0" {
					t.Errorf("got %d with %v, want %d with nothing remaining", reply.Code, reply.Header(), want)
				}
			}
			if !slices.Equal(admitted, []string{"192.0.2.1"}) {
				t.Errorf("the handler ran for %q, want the first request alone", admitted)
			}
		})
	}
}
