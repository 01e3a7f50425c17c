package redistest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path"
	"time"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
)

const (
	containerDir   = "/data"
	pullTimeout    = 3 * time.Minute
	reaperVariable = "TESTCONTAINERS_RYUK_DISABLED"
)

// containerBackend returns a backend for the named image, or the default one,
// once it has seen a container of that image answer.
func containerBackend(named string) (backend, error) {
	if _, set := os.LookupEnv(reaperVariable); named != "" && !set {
		// A named image may be a local one, on a machine with no registry to
		// get the image of testcontainers' reaper from.
		if err := os.Setenv(reaperVariable, "true"); err != nil {
			return nil, err
		}
	}
	image := cmp.Or(named, defaultImage)
	if err := fetchImage(image); err != nil {
		return nil, fmt.Errorf("getting image %s: %w", image, err)
	}
	containers := func(args []string, f files) (runner, error) { return newContainer(image, args, f) }

	// The host's network isn't this machine's if Docker is remote or in a VM.
	trial, err := launch(containers, config{})
	if err != nil {
		return nil, fmt.Errorf("trying image %s: %w", image, err)
	}
	return containers, trial.close()
}

// fetchImage makes sure that Docker has the image. It tries one pull, where
// testcontainers would keep retrying on a machine that has no registry.
func fetchImage(image string) (err error) {
	defer func() {
		// This is how testcontainers says that it found no Docker.
		if r := recover(); r != nil {
			err = fmt.Errorf("no Docker: %v", r)
		}
	}()
	ctx, cancel := context.WithTimeout(context.Background(), pullTimeout)
	defer cancel()
	return withDocker(func(docker *testcontainers.DockerClient) error {
		if _, err := docker.ImageInspect(ctx, image); err == nil {
			return nil
		}
		pull, err := docker.ImagePull(ctx, image, client.ImagePullOptions{})
		if err != nil {
			return err
		}
		return pull.Wait(ctx)
	})
}

// withDocker lends a client for what testcontainers has no method for. Keeping
// one would keep its goroutines, which a leak check would then find.
func withDocker(use func(*testcontainers.DockerClient) error) error {
	docker, err := testcontainers.NewDockerClientWithOpts(context.Background())
	if err != nil {
		return err
	}
	return errors.Join(use(docker), docker.Close())
}

// A container is a runner in Docker. It shares the host's network, so that the
// address a node announces is right for its peers and for the test alike.
type container struct {
	c *testcontainers.DockerContainer
}

func newContainer(image string, args []string, f files) (runner, error) {
	var copies []testcontainers.ContainerFile
	for name, content := range f {
		copies = append(copies, testcontainers.ContainerFile{
			Reader:            bytes.NewReader(content),
			ContainerFilePath: path.Join(containerDir, name),
			FileMode:          0o600,
		})
	}
	c, err := testcontainers.Run(context.Background(), image,
		testcontainers.WithNoStart(),
		testcontainers.WithLogger(log.New(io.Discard, "", 0)), // or go test -v drowns in its lines
		testcontainers.WithEntrypoint("redis-server"),
		testcontainers.WithCmd(args...),
		testcontainers.WithFiles(copies...),
		testcontainers.WithConfigModifier(func(c *moby.Config) { c.WorkingDir = containerDir }),
		testcontainers.WithHostConfigModifier(func(c *moby.HostConfig) { c.NetworkMode = "host" }),
	)
	if err != nil {
		return nil, errors.Join(err, testcontainers.TerminateContainer(c))
	}
	return container{c}, nil
}

func (c container) start() error { return c.c.Start(context.Background()) }

func (c container) kill() error {
	if !c.running() {
		return nil
	}
	// Stop would send SIGTERM first, and Redis would shut down in good order.
	if err := c.signal("KILL"); err != nil {
		return err
	}
	return c.c.Stop(context.Background(), nil) // waits until Docker has seen it end
}

func (c container) pause() error  { return c.signal("STOP") }
func (c container) resume() error { return c.signal("CONT") }

func (c container) signal(name string) error {
	return withDocker(func(docker *testcontainers.DockerClient) error {
		_, err := docker.ContainerKill(context.Background(), c.c.ID, client.ContainerKillOptions{Signal: name})
		return err
	})
}

func (c container) running() bool {
	var running bool
	err := withDocker(func(docker *testcontainers.DockerClient) error {
		found, err := docker.ContainerInspect(context.Background(), c.c.ID, client.ContainerInspectOptions{})
		running = err == nil && found.Container.State.Running
		return err
	})
	return err == nil && running
}

func (c container) output() string {
	logs, err := c.c.Logs(context.Background())
	if err != nil {
		return err.Error()
	}
	defer logs.Close()
	text, _ := io.ReadAll(logs) // part of the log is better than none
	return string(text)
}

func (c container) remove() error {
	return errors.Join(c.kill(), c.c.Terminate(context.Background(), testcontainers.StopTimeout(0)))
}
