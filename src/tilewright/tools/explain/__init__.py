"""One HTML page that shows what the compiler did to a program and where its time goes."""
