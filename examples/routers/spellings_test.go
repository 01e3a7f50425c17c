package routers

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v5"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/spellings"
	"github.com/redislimit/redislimit/policy"
)

type wrapper = func(http.Handler) http.Handler

// eachHandler gives the patterns in a router's own syntax, by pairs of old and new
// text. A pattern for a subtree ends in "/*" before they are replaced.
func eachHandler(add func(pattern string, h http.Handler), replacements ...string) {
	for pattern, limit := range spellings.Handlers {
		if strings.HasSuffix(pattern, "/") {
			pattern += "*"
		}
		add(strings.NewReplacer(replacements...).Replace(pattern), spellings.Handler(limit))
	}
}

func chiWith(tidy ...wrapper) func(wrapper) http.Handler {
	return func(limited wrapper) http.Handler {
		router := Chi(limited)
		router.Use(tidy...)
		eachHandler(router.Handle)
		return router
	}
}

func ginWith(configure func(*gin.Engine)) func(wrapper) http.Handler {
	return func(limited wrapper) http.Handler {
		router := Gin(limited)
		configure(router)
		eachHandler(func(pattern string, h http.Handler) { router.POST(pattern, gin.WrapH(h)) },
			"{", ":", "}", "", "/admin/*", "/admin/:page", "*", "*rest")
		return router
	}
}

func TestNoSpellingOfAPathAvoidsItsLimit(t *testing.T) {
	gin.SetMode(gin.ReleaseMode)
	for name, build := range map[string]func(wrapper) http.Handler{
		"ServeMux":     func(limited wrapper) http.Handler { return limited(spellings.Mux()) },
		"chi":          chiWith(),
		"chi, tidying": chiWith(middleware.CleanPath, middleware.StripSlashes),
		"gin":          ginWith(func(*gin.Engine) {}),
		"gin, raw":     ginWith(func(router *gin.Engine) { router.UseRawPath = true }),
		"gin, tidying": ginWith(func(router *gin.Engine) { router.RemoveExtraSlash = true }),
		"echo": func(limited wrapper) http.Handler {
			e := Echo(limited)
			eachHandler(func(pattern string, h http.Handler) { e.POST(pattern, echo.WrapHandler(h)) }, "{", ":", "}", "")
			return e
		},
	} {
		t.Run(name, func(t *testing.T) {
			text := spellings.Rules
			if name == "echo" { // Its last parameter takes the rest of the path.
				text = strings.ReplaceAll(text, `}", use`, `...}", use`)
			}
			rules, err := policy.Parse([]byte(text))
			if err != nil {
				t.Fatal(err)
			}
			limiter, err := redislimit.NewInMemory()
			if err != nil {
				t.Fatal(err)
			}
			defer limiter.Close()
			server := httptest.NewServer(build(rules.Middleware(limiter)))
			defer server.Close()
			spellings.Check(t, server.Listener.Addr().String(), 3000)
		})
	}
}
