package redistest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
)

const outputFile = "output.log"

// A process is a runner on this machine, in a temporary directory.
type process struct {
	path   string
	args   []string
	dir    string
	cmd    *exec.Cmd
	exited chan struct{} // closed when the program isn't running
}

func newProcess(path string, args []string, f files) (runner, error) {
	dir, err := os.MkdirTemp("", "redistest-")
	if err != nil {
		return nil, err
	}
	for name, content := range f {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return nil, errors.Join(err, os.RemoveAll(dir))
		}
	}
	p := &process{path: path, args: args, dir: dir, exited: make(chan struct{})}
	close(p.exited)
	return p, nil
}

func (p *process) start() error {
	out, err := os.Create(filepath.Join(p.dir, outputFile))
	if err != nil {
		return err
	}
	defer out.Close()

	cmd := exec.Command(p.path, p.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, out, out
	dieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // it only ever ends badly, and its output says how
		close(exited)
	}()
	return nil
}

func (p *process) kill() error {
	if !p.running() {
		return nil
	}
	if err := p.cmd.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-p.exited
	return nil
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) output() string {
	text, err := os.ReadFile(filepath.Join(p.dir, outputFile))
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (p *process) remove() error { return errors.Join(p.kill(), os.RemoveAll(p.dir)) }
