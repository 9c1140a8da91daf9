from django.urls import path

from runbooks.views import reading, writing

app_name = "runbooks"
urlpatterns = [
    path("", reading.index, name="list"),
    path("new/", writing.new, name="new"),
    path("preview/", writing.preview, name="preview"),
    path("<slug:slug>/", reading.page, name="page"),
    path("<slug:slug>/tick/", reading.tick, name="tick"),
    path("<slug:slug>/download/", reading.download, name="download"),
    path("<slug:slug>/edit/", writing.edit, name="edit"),
    path("<slug:slug>/delete/", writing.delete, name="delete"),
    path("<slug:slug>/reset/", writing.reset, name="reset"),
    path("<slug:slug>/history/", writing.history, name="history"),
    path("<slug:slug>/history/<int:number>/", writing.history, name="revision"),
    path("<slug:slug>/history/<int:number>/restore/", writing.restore, name="restore"),
]
