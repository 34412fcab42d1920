package e2e

import (
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/version"

	"github.com/warren-gateway/warren/test/testserver"
)

// flagsInHelp returns the flags that a command's help lists, with their dashes.
func flagsInHelp(t *testing.T, command string) []string {
	t.Helper()
	var flags []string
	for _, found := range regexp.MustCompile(`(?m)^  (?:-\w,|   ) (--[\w-]+)`).FindAllStringSubmatch(runWarren(t, 0, command, "--help"), -1) {
		flags = append(flags, found[1])
	}
	return flags
}

func TestVersionNamesTheBuild(t *testing.T) {
	t.Parallel()
	var served version.Info
	shared.Server(t).Get(t, "/version").Into(t, &served)
	got := runWarren(t, 0, "version")
	wantText(t, got, "warren ", "Kubernetes "+strings.TrimSuffix(served.GitVersion, "+warren"), runtime.Version(), runtime.GOOS+"/"+runtime.GOARCH)
	if byFlag := runWarren(t, 0, "--version"); byFlag != got || strings.Count(got, "\n") != 1 {
		t.Errorf("version prints %q and --version %q; want the same line", got, byFlag)
	}
}

func TestTheHelpOfStartHasEachFlagOnceUnderItsTopic(t *testing.T) {
	t.Parallel()
	help := runWarren(t, 0, "start", "--help")
	for heading, flag := range map[string]string{"Storage": "--root-directory", "Serving": "--secure-port", "Audit": "--audit-log-path"} {
		_, section, _ := strings.Cut(help, "\n"+heading+" flags:\n")
		section, _, _ = strings.Cut(section, "\n\n")
		wantText(t, section, "  "+flag+" ")
	}
	// Completion knows every flag that is accepted, any that a library slips in included.
	accepted := regexp.MustCompile(`(?m)^--[\w-]+`).FindAllString(runWarren(t, 0, "__complete", "start", "--"), -1)
	listed := append(flagsInHelp(t, "start"), "--help")
	slices.Sort(accepted)
	slices.Sort(listed)
	if !slices.Equal(listed, accepted) {
		t.Errorf("the help lists\n%v\nand the command accepts\n%v", listed, accepted)
	}
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"zsh", "fish", "powershell"} {
		wantText(t, runWarren(t, 0, "completion", shell), "__complete")
	}
	loaded, err := exec.CommandContext(t.Context(), "bash", "-c", `eval "$("$0" completion bash)" && complete -p warren`, testserver.Warren.Path(t)).CombinedOutput()
	if err != nil {
		t.Errorf("bash does not load the script: %v\n%s", err, loaded)
	}
	for typed, want := range map[string]string{
		"kube":                     "kubeconfig",
		"workspace ":               "import",
		"start --etcd-s":           "--etcd-servers",
		"start --token-auth-file ": "ShellCompDirectiveDefault",
		"snapshot restore ":        "ShellCompDirectiveDefault",
		"start --root-directory ":  "ShellCompDirectiveFilterDirs",
		"start --secure-port ":     "ShellCompDirectiveNoFileComp",
	} {
		wantText(t, runWarren(t, 0, strings.Split("__complete "+typed, " ")...), want)
	}
}

func TestAMistypedCommandFailsAndSaysWhy(t *testing.T) {
	t.Parallel()
	for typed, want := range map[string]string{
		"begin":                            `unknown command "begin"`,
		"completion tcsh":                  `"tcsh"`,
		"snapshot save":                    "write warren snapshot save FILE",
		"kubeconfig --workspace=root:acme": `"service-account" not set`,
	} {
		wantText(t, runWarren(t, 1, strings.Fields(typed)...), want)
	}
}
