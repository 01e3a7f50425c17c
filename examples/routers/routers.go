// Package routers shows httplimit in chi, echo and gin. It is a module of its own, so that they stay out
// of the library's go.mod.
package routers

import (
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v5"
)

// Chi returns a chi router that runs limited before its routes.
func Chi(limited func(http.Handler) http.Handler) *chi.Mux {
	router := chi.NewRouter()
	router.Use(limited)
	return router
}

// Echo returns an echo router that runs limited before its routes.
func Echo(limited func(http.Handler) http.Handler) *echo.Echo {
	e := echo.New()
	e.Use(echo.WrapMiddleware(limited))
	return e
}

// Gin returns a gin router that runs limited before its routes.
func Gin(limited func(http.Handler) http.Handler) *gin.Engine {
	router := gin.New()
	router.Use(func(c *gin.Context) {
		admitted := false
		limited(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			admitted, c.Request = true, r
			c.Next()
		})).ServeHTTP(c.Writer, c.Request)
		if !admitted {
			c.Abort() // Otherwise gin would run the rest of its chain.
		}
	})
	return router
}
