package apispec

// parameter is one value in a request's path or query.
type parameter struct{ in, name, valueType, description string }

func query(name, valueType, description string) parameter {
	return parameter{"query", name, valueType, description}
}

func (p parameter) required() bool { return p.in == "path" }

// Parameters are written out in each operation: kubectl looks there for dryRun
// and fieldValidation, and its older releases follow no reference.
var (
	namespace  = parameter{"path", "namespace", "string", "The object's namespace."}
	objectName = parameter{"path", "name", "string", "The object's name."}

	dryRun          = query("dryRun", "string", "All checks the request and stores nothing.")
	force           = query("force", "boolean", "Lets an apply take over fields that another manager owns.")
	pretty          = query("pretty", "string", "true indents the reply.")
	resourceVersion = query("resourceVersion", "string", "The revision to read at, or to watch from.")

	writeParameters = []parameter{
		dryRun,
		query("fieldManager", "string", "Who is recorded as managing the fields written."),
		query("fieldValidation", "string", "What unknown and repeated fields cause: Ignore, Warn or Strict."),
	}
	deleteParameters = []parameter{
		dryRun,
		query("gracePeriodSeconds", "integer", "How long the object may stay."),
		query("orphanDependents", "boolean", "Deprecated: use propagationPolicy."),
		query("propagationPolicy", "string", "What becomes of dependents: Orphan, Background or Foreground."),
	}
	selectParameters = []parameter{
		query("continue", "string", "The token that the previous page gave."),
		query("fieldSelector", "string", "Selects objects by their fields."),
		query("labelSelector", "string", "Selects objects by their labels."),
		query("limit", "integer", "The most objects in one page."),
		resourceVersion,
		query("resourceVersionMatch", "string", "How resourceVersion is meant: Exact or NotOlderThan."),
		query("timeoutSeconds", "integer", "How long the request may last."),
	}
	watchParameters = []parameter{
		query("allowWatchBookmarks", "boolean", "Asks a watch for BOOKMARK events."),
		query("sendInitialEvents", "boolean", "Starts a watch with the objects that exist, then a bookmark."),
		query("watch", "boolean", "Streams changes instead of listing."),
	}
)
