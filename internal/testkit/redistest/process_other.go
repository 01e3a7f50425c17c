//go:build !linux

package redistest

import (
	"errors"
	"os/exec"
)

func dieWithParent(*exec.Cmd) {}

func (*process) pause() error  { return errors.ErrUnsupported }
func (*process) resume() error { return errors.ErrUnsupported }
