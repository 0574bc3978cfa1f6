"""What runs a race: the cases, the processes of the sides, and the files kept between runs."""
