package admission

import (
	"context"
	"path"
	"slices"
	"time"

	v1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/generic"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/validating"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/server/internal/kinds/admissionregistration"
	"github.com/warren-gateway/warren/tenancy/lru"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// maxWebhooksPerWrite bounds a write's memory: validating webhooks are called at once, each with its own copy of the object.
const maxWebhooksPerWrite = 100

var anything = []string{"*"}

// hookParts are the fields that both kinds of webhook have.
type hookParts struct {
	name              *string
	rules             []v1.RuleWithOperations
	namespaceSelector *metav1.LabelSelector
}

type configuration interface {
	storage.Object
	storage.Message
}

// webhookKind is a kind of configuration C, which lists webhooks H.
type webhookKind[C configuration, H any] struct {
	table     storage.Table[C]
	hooks     func(C) *[]H
	parts     func(*H) hookParts
	newPlugin func() (*generic.Webhook, error)
	plugins   *lru.Cache[cachedPlugin]
}

type cachedPlugin = cachedClient[*generic.Webhook]

func mutatingWebhooks() *webhookKind[*v1.MutatingWebhookConfiguration, v1.MutatingWebhook] {
	return &webhookKind[*v1.MutatingWebhookConfiguration, v1.MutatingWebhook]{
		table:   admissionregistration.MutatingWebhooks,
		hooks:   func(c *v1.MutatingWebhookConfiguration) *[]v1.MutatingWebhook { return &c.Webhooks },
		parts:   func(h *v1.MutatingWebhook) hookParts { return hookParts{&h.Name, h.Rules, h.NamespaceSelector} },
		plugins: lru.New[cachedPlugin](cacheBytes),
		newPlugin: func() (*generic.Webhook, error) {
			plugin, err := mutating.NewMutatingWebhook(nil)
			if err != nil {
				return nil, err
			}
			return plugin.Webhook, nil
		},
	}
}

func validatingWebhooks() *webhookKind[*v1.ValidatingWebhookConfiguration, v1.ValidatingWebhook] {
	return &webhookKind[*v1.ValidatingWebhookConfiguration, v1.ValidatingWebhook]{
		table:   admissionregistration.ValidatingWebhooks,
		hooks:   func(c *v1.ValidatingWebhookConfiguration) *[]v1.ValidatingWebhook { return &c.Webhooks },
		parts:   func(h *v1.ValidatingWebhook) hookParts { return hookParts{&h.Name, h.Rules, h.NamespaceSelector} },
		plugins: lru.New[cachedPlugin](cacheBytes),
		newPlugin: func() (*generic.Webhook, error) {
			plugin, err := validating.NewValidatingAdmissionWebhook(nil)
			if err != nil {
				return nil, err
			}
			return plugin.Webhook, nil
		},
	}
}

// own is the stage of the workspace's own webhooks.
func (k *webhookKind[C, H]) own(w write) (check, error) {
	configurations, err := k.table.List(w.at.Store, w.at.id, "")
	if err != nil || len(configurations) == 0 {
		return nil, err
	}
	return func(ctx context.Context, objects admission.ObjectInterfaces) error {
		heeded := slices.DeleteFunc(slices.Clone(configurations), func(c C) bool { return k.mayMatch(w, c) > 0 && !w.heeds(ctx, c) })
		return k.dispatch(ctx, w, w.at, heeded, objects)
	}, nil
}

// providers is the stage of the webhooks in the workspace that exports the request's resource.
func (k *webhookKind[C, H]) providers(w write) (check, error) {
	provider, ok := w.at.provider(w.GetResource().GroupResource())
	if !ok || w.exit != notLeaving {
		return nil, nil
	}
	configurations, err := k.table.List(w.at.Store, provider.id, "")
	if err != nil || len(configurations) == 0 {
		return nil, err
	}
	if w.GetNamespace() != "" {
		if err := k.selectByNamespace(configurations, w.at, w.GetNamespace()); err != nil {
			return nil, err
		}
	}
	for _, configuration := range configurations {
		// Reinvocation tells webhooks apart by this name, which the consumer may have used too.
		configuration.SetName(provider.id.String() + ":" + configuration.GetName())
	}
	return func(ctx context.Context, objects admission.ObjectInterfaces) error {
		return k.dispatch(ctx, w, provider, configurations, objects)
	}, nil
}

// mayMatch counts the webhooks of a configuration whose rules name a write in any group or version.
func (k *webhookKind[C, H]) mayMatch(w write, configuration C) (count int) {
	for i := range *k.hooks(configuration) {
		if slices.ContainsFunc(k.parts(&(*k.hooks(configuration))[i]).rules, func(rule v1.RuleWithOperations) bool {
			rule.APIGroups, rule.APIVersions = anything, anything
			return (&rules.Matcher{Rule: rule, Attr: w}).Matches()
		}) {
			count++
		}
	}
	return count
}

// selectByNamespace evaluates namespace selectors against a consumer's namespace
// and clears them. A plugin knows one workspace's namespaces, and this lets all
// consumers share the provider's plugin and its connections.
func (k *webhookKind[C, H]) selectByNamespace(configurations []C, consumer workspace, name string) error {
	namespace, err := consumer.namespaces().Get(name)
	if err != nil {
		return err
	}
	for _, configuration := range configurations {
		hooks := k.hooks(configuration)
		*hooks = slices.DeleteFunc(*hooks, func(hook H) bool {
			selector, err := metav1.LabelSelectorAsSelector(k.parts(&hook).namespaceSelector)
			if err != nil {
				return false // for the dispatcher to report
			}
			k.parts(&hook).namespaceSelector.Reset()
			return !selector.Matches(labels.Set(namespace.Labels))
		})
	}
	return nil
}

// dispatch runs the stock plugin for some of a workspace's configurations.
func (k *webhookKind[C, H]) dispatch(ctx context.Context, w write, owner workspace, configurations []C, objects admission.ObjectInterfaces) error {
	matching := 0
	for _, configuration := range configurations {
		matching += k.mayMatch(w, configuration)
	}
	if matching == 0 {
		return nil
	}
	if matching > maxWebhooksPerWrite {
		return status.Forbidden("the rules of %d webhooks in %s name this write, and the limit is %d", matching, k.table.Resource().Resource, maxWebhooksPerWrite)
	}
	for _, configuration := range configurations {
		for i := range *k.hooks(configuration) {
			name := k.parts(&(*k.hooks(configuration))[i]).name
			*name = owner.ruleName(*name)
		}
	}
	key, size, err := contentKey(configurations...)
	if err != nil {
		return err
	}
	plugin, err := k.plugins.Get(owner.id.String()+"/"+key, func() (cachedPlugin, int, error) {
		shared := workspace{Rules: owner.Rules, id: owner.id, unread: new(unread)}
		plugin, err := k.build(shared, configurations)
		return cachedPlugin{plugin, shared.unread}, bytesPerEntry + growthOnCompiling*size, err
	})
	if err != nil {
		return err
	}
	logger := w.at.Directory.LoggerIn(w.at.id).WithValues("resource", w.GetResource().GroupResource().String(),
		"object", path.Join(w.GetNamespace(), w.GetName()), "webhookCluster", owner.id.String())
	request := w.shownTo(owner)
	request.logger = logger
	err = plugin.unread.during(func() error {
		return plugin.client.Dispatch(klog.NewContext(ctx, logger), request, w.checkedDecoding(objects))
	})
	if apierrors.IsInternalError(err) {
		logger.Error(err, "An admission webhook failed a write")
	}
	return err
}

func (k *webhookKind[C, H]) build(owner workspace, configurations []C) (*generic.Webhook, error) {
	index := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for _, configuration := range configurations {
		if err := index.Add(configuration.DeepCopyObject()); err != nil {
			return nil, err
		}
	}
	unused := &kubernetes.Clientset{}
	factory := informers.NewSharedInformerFactory(unused, 0)
	for object, index := range map[runtime.Object]cache.Indexer{storage.New[C](): index, &corev1.Namespace{}: namespaceIndex{at: owner}} {
		factory.InformerFor(object, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer { return idleInformer{index: index} })
	}
	plugin, err := k.newPlugin()
	if err != nil {
		return nil, err
	}
	plugin.SetExternalKubeClientSet(unused)
	plugin.SetExternalKubeInformerFactory(factory)
	plugin.SetUnconditionalAuthorizer(owner)
	plugin.SetServiceResolver(owner.services())
	plugin.SetAuthenticationInfoResolverWrapper(owner.checkingAnswers)
	return plugin, plugin.ValidateInitialization()
}
