package config

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/wait"
)

// WebhookTimeout is how long the server waits for the token or authorization webhook, retries included.
const WebhookTimeout = 3 * time.Second

// WebhookRetries is how those are asked again after a fault that may pass.
func WebhookRetries() wait.Backoff {
	return wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 3}
}

// The defaults are those of kube-apiserver.
const (
	webhookVersion  = "v1beta1"
	tokenTTL        = 2 * time.Minute
	authorizedTTL   = 5 * time.Minute
	unauthorizedTTL = 30 * time.Second
)

// Webhooks are the operator's servers that say whose a token is, and that allow what RBAC does not.
// Each file is a kubeconfig. A negative TTL turns its cache off, as 0 does in the flag.
type Webhooks struct {
	AuthenticationTokenWebhookConfigFile, AuthenticationTokenWebhookVersion          string
	AuthenticationTokenWebhookCacheTTL                                               time.Duration
	AuthorizationWebhookConfigFile, AuthorizationWebhookVersion                      string
	AuthorizationWebhookCacheAuthorizedTTL, AuthorizationWebhookCacheUnauthorizedTTL time.Duration
}

func (w *Webhooks) flags() *pflag.FlagSet {
	flags := newFlagSet("Webhook")
	cacheFlag := func(value *time.Duration, name string, preset time.Duration, what string) {
		*value = preset
		flags.Var((*ttl)(value), name, "`duration` for which "+what+"; 0 keeps none")
	}
	flags.StringVar(&w.AuthenticationTokenWebhookConfigFile, "authentication-token-webhook-config-file", "", "kubeconfig `file` of a webhook that is asked about unknown bearer tokens")
	flags.StringVar(&w.AuthenticationTokenWebhookVersion, "authentication-token-webhook-version", webhookVersion, "`version` of its TokenReviews: v1 or v1beta1")
	cacheFlag(&w.AuthenticationTokenWebhookCacheTTL, "authentication-token-webhook-cache-ttl", tokenTTL, "its answers are kept")
	flags.StringVar(&w.AuthorizationWebhookConfigFile, "authorization-webhook-config-file", "", "kubeconfig `file` of a webhook that is asked about what RBAC does not allow")
	flags.StringVar(&w.AuthorizationWebhookVersion, "authorization-webhook-version", webhookVersion, "`version` of its SubjectAccessReviews: v1 or v1beta1")
	cacheFlag(&w.AuthorizationWebhookCacheAuthorizedTTL, "authorization-webhook-cache-authorized-ttl", authorizedTTL, "its grants are kept")
	cacheFlag(&w.AuthorizationWebhookCacheUnauthorizedTTL, "authorization-webhook-cache-unauthorized-ttl", unauthorizedTTL, "its refusals are kept")
	return flags
}

func (w *Webhooks) complete() error {
	w.AuthenticationTokenWebhookCacheTTL = cmp.Or(w.AuthenticationTokenWebhookCacheTTL, tokenTTL)
	w.AuthorizationWebhookCacheAuthorizedTTL = cmp.Or(w.AuthorizationWebhookCacheAuthorizedTTL, authorizedTTL)
	w.AuthorizationWebhookCacheUnauthorizedTTL = cmp.Or(w.AuthorizationWebhookCacheUnauthorizedTTL, unauthorizedTTL)
	for flag, version := range map[string]*string{
		"--authentication-token-webhook-version": &w.AuthenticationTokenWebhookVersion, "--authorization-webhook-version": &w.AuthorizationWebhookVersion,
	} {
		if *version = cmp.Or(*version, webhookVersion); *version != "v1" && *version != webhookVersion {
			return fmt.Errorf("%s is %q, and must be v1 or v1beta1", flag, *version)
		}
	}
	return nil
}

// ttl is a duration whose flag can be 0, which in [Options] would mean the default.
type ttl time.Duration

func (t *ttl) String() string { return max(time.Duration(*t), 0).String() }

func (*ttl) Type() string { return "duration" }

func (t *ttl) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	*t = ttl(cmp.Or(parsed, -1))
	return err
}
