package imports

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const root = "github.com/redislimit/redislimit"

// list runs go list with a template, and returns the lines that aren't empty.
func list(t *testing.T, template string, args ...string) []string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list", "-f", template}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list %v: %v\n%s", args, err, &stderr)
	}
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })
}

// go mod tidy follows the tests of each package that a program imports, so what the
// root's tests import ends up in the go.sum of every user.
func TestTheRootsTestsAddOnlyMiniredisAndTestcontainers(t *testing.T) {
	const module = "{{with .Module}}{{.Path}}{{end}}"
	allowed := list(t, module, "-deps", root, "github.com/alicebob/miniredis/v2", "github.com/testcontainers/testcontainers-go")
	used := list(t, module, "-deps", "-test", root)
	slices.Sort(used)
	for _, path := range slices.Compact(used) {
		if !slices.Contains(allowed, path) {
			t.Errorf("the root's tests depend on %s; move the test that needs it to another package", path)
		}
	}
}

func TestTheEngineDoesNotImportTheRoot(t *testing.T) {
	for _, line := range list(t, `{{.ImportPath}} {{join .Deps " "}}`, root+"/internal/engine/...") {
		if paths := strings.Fields(line); slices.Contains(paths[1:], root) {
			t.Errorf("%s depends on the root package", paths[0])
		}
	}
}
