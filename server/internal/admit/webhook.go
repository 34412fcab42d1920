package admit

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/generic"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/validating"
	"k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/warren-gateway/warren/server/internal/admit/registration"
	"github.com/warren-gateway/warren/tenancy/store"
	"github.com/warren-gateway/warren/tenancy/weighted"
)

type configuration interface {
	store.Object
	store.Message
}

// webhookKind is a kind of configuration C, which lists webhooks H.
type webhookKind[C configuration, H any] struct {
	table             store.Table[C]
	hooks             func(C) *[]H
	namespaceSelector func(H) *metav1.LabelSelector
	newPlugin         func() (*generic.Webhook, error)
	plugins           *weighted.Cache[*generic.Webhook]
}

func mutatingWebhooks() *webhookKind[*v1.MutatingWebhookConfiguration, v1.MutatingWebhook] {
	return &webhookKind[*v1.MutatingWebhookConfiguration, v1.MutatingWebhook]{
		table:             registration.MutatingWebhooks,
		hooks:             func(c *v1.MutatingWebhookConfiguration) *[]v1.MutatingWebhook { return &c.Webhooks },
		namespaceSelector: func(hook v1.MutatingWebhook) *metav1.LabelSelector { return hook.NamespaceSelector },
		plugins:           weighted.New[*generic.Webhook](cacheBytes),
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
		table:             registration.ValidatingWebhooks,
		hooks:             func(c *v1.ValidatingWebhookConfiguration) *[]v1.ValidatingWebhook { return &c.Webhooks },
		namespaceSelector: func(hook v1.ValidatingWebhook) *metav1.LabelSelector { return hook.NamespaceSelector },
		plugins:           weighted.New[*generic.Webhook](cacheBytes),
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
func (k *webhookKind[C, H]) own(at workspace, _ admission.Attributes) (check, error) {
	configurations, err := k.table.List(at.Store, at.id, "")
	if len(configurations) == 0 {
		return nil, err
	}
	return k.dispatcher(at, configurations)
}

// providers is the stage of the webhooks in the workspace that exports the request's resource.
func (k *webhookKind[C, H]) providers(at workspace, request admission.Attributes) (check, error) {
	provider, ok := at.provider(request.GetResource().GroupResource())
	if !ok {
		return nil, nil
	}
	configurations, err := k.table.List(at.Store, provider.id, "")
	if len(configurations) == 0 {
		return nil, err
	}
	if request.GetNamespace() != "" {
		if err := k.selectByNamespace(configurations, at, request.GetNamespace()); err != nil {
			return nil, err
		}
	}
	for _, configuration := range configurations {
		// Reinvocation tells webhooks apart by this name, which the consumer may have used too.
		configuration.SetName(provider.id.String() + ":" + configuration.GetName())
	}
	dispatch, err := k.dispatcher(provider, configurations)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, request admission.Attributes, objects admission.ObjectInterfaces) error {
		return dispatch(ctx, toProvider{request}, objects)
	}, nil
}

// selectByNamespace settles namespace selectors against a consumer's namespace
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
			selector, err := metav1.LabelSelectorAsSelector(k.namespaceSelector(hook))
			if err != nil {
				return false // for the dispatcher to report
			}
			k.namespaceSelector(hook).Reset()
			return !selector.Matches(labels.Set(namespace.Labels))
		})
	}
	return nil
}

// dispatcher returns the stock plugin for some of a workspace's configurations.
func (k *webhookKind[C, H]) dispatcher(owner workspace, configurations []C) (check, error) {
	key, size, err := contentKey(configurations...)
	if err != nil {
		return nil, err
	}
	plugin, err := k.plugins.Get(owner.id.String()+"/"+key, func() (*generic.Webhook, int, error) {
		plugin, err := k.build(owner, configurations)
		return plugin, bytesPerEntry + growthOnCompiling*size, err
	})
	if err != nil {
		return nil, err
	}
	return plugin.Dispatch, nil
}

func (k *webhookKind[C, H]) build(owner workspace, configurations []C) (*generic.Webhook, error) {
	index := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for _, configuration := range configurations {
		if err := index.Add(configuration); err != nil {
			return nil, err
		}
	}
	unused := &kubernetes.Clientset{}
	factory := informers.NewSharedInformerFactory(unused, 0)
	for object, index := range map[runtime.Object]cache.Indexer{store.New[C](): index, &corev1.Namespace{}: namespaceIndex{at: owner}} {
		factory.InformerFor(object, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer { return idleInformer{index: index} })
	}
	plugin, err := k.newPlugin()
	if err != nil {
		return nil, err
	}
	plugin.SetExternalKubeClientSet(unused)
	plugin.SetExternalKubeInformerFactory(factory)
	plugin.SetUnconditionalAuthorizer(owner)
	plugin.SetServiceResolver(owner.Network.Services(owner.id))
	plugin.SetAuthenticationInfoResolverWrapper(owner.Network.Guard)
	return plugin, plugin.ValidateInitialization()
}

// toProvider keeps the audit annotations of a provider's webhooks apart from
// those of the consumer's, which are numbered in the same way.
type toProvider struct{ admission.Attributes }

func (t toProvider) AddAnnotation(key, value string) error {
	return t.AddAnnotationWithLevel(key, value, audit.LevelMetadata)
}

func (t toProvider) AddAnnotationWithLevel(key, value string, level audit.Level) error {
	return t.Attributes.AddAnnotationWithLevel("provider."+key, value, level)
}
