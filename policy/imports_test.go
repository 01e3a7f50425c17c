package policy_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestThePackageHasItsOwnZonesAndNoGRPC(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	must(t, err)
	if !slices.Contains(strings.Fields(string(out)), "time/tzdata") || strings.Contains(string(out), "grpc") {
		t.Errorf("want time/tzdata, and nothing of gRPC, in:\n%s", out)
	}
}
