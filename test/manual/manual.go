// Package manual follows the README and the guides as a reader would.
//
// A block fenced as sh is run; one that is only indented is not. A block fenced
// as text holds lines that the block before it must print, in which … stands
// for anything. If it starts with "error:", or a line
// with "warren: ", that block must fail. A block that
// is one line of `warren start` leaves a server running for those after it.
//
// It is not for use outside warren.
package manual

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

// defaultPort is where the pages say that the server is. Here it takes a free port.
const defaultPort = "6443"

// A Step is one block of commands.
type Step struct {
	// Heading is that of the section.
	Heading          string
	commands, output string
}

var (
	pagePart     = regexp.MustCompile("(?ms)^#+ ([^\n]*)$|^```(\\w*)\n(.*?)^```$")
	startCommand = regexp.MustCompile(`^warren start( .*)?\n$`)
	// overwritten is what a terminal no longer shows, such as the spinner of a slow command.
	overwritten = regexp.MustCompile(`.*\r(.)`)
)

// StartsServer reports whether the step is a `warren start`.
func (s Step) StartsServer() bool { return startCommand.MatchString(s.commands) }

// Steps returns those of a page, which must have some.
func Steps(t *testing.T, path string) []Step {
	t.Helper()
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var steps []Step
	var heading string
	for _, part := range pagePart.FindAllStringSubmatch(string(page), -1) {
		switch title, language, content := part[1], part[2], part[3]; {
		case title != "":
			heading = title
		case language == "sh":
			steps = append(steps, Step{Heading: heading, commands: content})
		case language == "text" && len(steps) > 0:
			steps[len(steps)-1].output = content
		}
	}
	if len(steps) == 0 {
		t.Fatalf("%s has no commands", path)
	}
	return steps
}

// A Reader has a directory, a warren, a kubectl and a shell that keeps its variables from step to step.
type Reader struct {
	// URL is that of the reader's server, once it has been started.
	URL string
	// Env holds further variables, as name=value.
	Env []string
	// Ports replaces those that a page gives other servers than warren.
	Ports map[string]string
	// Servers start other programs that a block of one line leaves running, by name.
	Servers map[string]func(args []string)

	dir, home, warren string
}

// NewReader returns a reader who works in dir with the program at warren.
func NewReader(t *testing.T, dir, warren string) *Reader {
	t.Helper()
	return &Reader{dir: dir, home: t.TempDir(), warren: warren}
}

// StartServer does as `warren start` in a shell of its own.
func (r *Reader) StartServer(t *testing.T, flags ...string) {
	t.Helper()
	testserver.LaunchPath(t, r.warren, r.dir, append([]string{"start", "--secure-port=0"}, flags...)...).AwaitReady(t)
	r.URL = testserver.FromKubeconfig(t, filepath.Join(r.dir, ".warren", "admin.kubeconfig")).At("").URL()
}

// Follow runs steps, and fails the test at the first that does not do what its page says.
func (r *Reader) Follow(t *testing.T, steps []Step) {
	t.Helper()
	for _, step := range steps {
		if step.StartsServer() {
			r.StartServer(t, strings.Fields(step.commands)[2:]...)
			continue
		}
		if words := strings.Fields(r.withPort(step.commands)); r.Servers[words[0]] != nil {
			r.Servers[words[0]](words[1:])
			continue
		}
		output, err := r.run(t, step.commands)
		want, mustFail := strings.CutPrefix(step.output, "error:")
		if (err != nil) != (mustFail || strings.Contains("\n"+want, "\nwarren: ")) {
			t.Fatalf("under %q, the commands\n%s\nended with %v:\n%s", step.Heading, step.commands, err, output)
		}
		for line := range strings.Lines(want) {
			if !r.pattern(line).MatchString(output) {
				t.Fatalf("under %q, the commands\n%s\ndid not print %q:\n%s", step.Heading, step.commands, line, output)
			}
		}
	}
}

func (r *Reader) run(t *testing.T, commands string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testserver.Timeout)
	defer cancel()
	shell := exec.CommandContext(ctx, "bash", "--norc", "-c",
		"touch ~/variables; source ~/variables; set -euo pipefail\n"+r.withPort(commands)+"export -p >~/variables")
	path := []string{filepath.Dir(r.warren), filepath.Dir(testserver.Kubectl.Path(t)), os.Getenv("PATH")}
	shell.Dir, shell.WaitDelay = r.dir, testserver.Timeout
	shell.Env = append([]string{"HOME=" + r.home, "PATH=" + strings.Join(path, string(filepath.ListSeparator))}, r.Env...)
	output, err := shell.CombinedOutput()
	return overwritten.ReplaceAllString(string(output), "$1"), err
}

// withPort puts the port of the reader's server in place of the default one.
func (r *Reader) withPort(text string) string {
	var pairs []string
	for port, free := range r.Ports {
		pairs = append(pairs, port, free)
	}
	if r.URL != "" {
		pairs = append(pairs, defaultPort, r.URL[strings.LastIndex(r.URL, ":")+1:])
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// pattern matches a whole line of output, however wide its columns are.
func (r *Reader) pattern(line string) *regexp.Regexp {
	words := strings.Fields(regexp.QuoteMeta(r.withPort(line)))
	return regexp.MustCompile(`(?m)^` + strings.ReplaceAll(strings.Join(words, " +"), "…", ".*") + ` *$`)
}
