package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// running counts the processes that have not ended.
var running sync.WaitGroup

// process is a started program. It is killed when its context ends.
type process struct {
	command *exec.Cmd
	log     string
	exited  chan struct{}
}

func launch(ctx context.Context, dir, program string, args ...string) (*process, error) {
	output, err := os.CreateTemp(dir, filepath.Base(program)+"-*.log")
	if err != nil {
		return nil, err
	}
	defer output.Close()
	p := &process{command: exec.CommandContext(ctx, program, args...), log: output.Name(), exited: make(chan struct{})}
	p.command.Stdout, p.command.Stderr = output, output
	p.command.Env = []string{} // so that nothing like GOGC or ETCD_NAME changes a default
	if err := p.command.Start(); err != nil {
		return nil, err
	}
	running.Go(func() {
		_ = p.command.Wait() // failure tells how it went
		close(p.exited)
	})
	return p, nil
}

// failure is nil while the process runs.
func (p *process) failure() error {
	select {
	case <-p.exited:
		output, _ := os.ReadFile(p.log) // the exit is the news, with or without it
		return fmt.Errorf("%s ended with %v:\n%s", p.command.Path, p.command.ProcessState, output[max(0, len(output)-2000):])
	default:
		return nil
	}
}

func (p *process) stop() {
	_ = p.command.Process.Signal(syscall.SIGTERM) // fails if it has ended
	<-p.exited
}

// usage is what some processes have taken, together.
type usage struct {
	cpu time.Duration
	// resident includes mapped files, such as etcd's database.
	resident, peakResident float64
}

func usageOf(processes []*process) (total usage, err error) {
	for _, p := range processes {
		if err := p.failure(); err != nil {
			return total, err
		}
		proc, err := procfs.NewProc(p.command.Process.Pid)
		if err != nil {
			return total, err
		}
		stat, err := proc.Stat()
		if err != nil {
			return total, err
		}
		status, err := proc.NewStatus()
		if err != nil {
			return total, err
		}
		total.cpu += time.Duration(stat.CPUTime() * float64(time.Second))
		total.resident += float64(status.VmRSS)
		total.peakResident += float64(status.VmHWM)
	}
	return total, nil
}

// freePorts are for programs that cannot choose a port and report it.
func freePorts(n int) (ports []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}
